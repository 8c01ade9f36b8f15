"""Small movies whose every image says what it is, and writers that imitate vendors' layouts."""

import contextlib
import json
import struct
import threading
import time

import numpy as np
import tifffile

from ranvier.sources import read_frames

SHAPE = (6, 10)
GREY = {"photometric": "minisblack"}


def image(label, shape=SHAPE):
    """Its first pixel is the label, and no pixel is zero unless that is."""
    return (np.arange(shape[0] * shape[1]).reshape(shape) + label).astype(np.uint16)


def stack(*sizes, shape=SHAPE):
    """Images labelled 1, 2, 3, ... in storage order."""
    count = int(np.prod(sizes))
    return np.stack([image(n + 1, shape) for n in range(count)]).reshape(*sizes, *shape)


def labels(path, **options):
    found = []
    for frame in read_frames(path, **options):
        found.append(int(frame.pixels[0, 0]))
        assert np.array_equal(frame.pixels, image(found[-1], frame.pixels.shape)), "a torn frame"
        assert frame.pixels.dtype.isnative
    return found


def write_pages(path, images, **options):
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for pixels in images:
            tiff.write(pixels, contiguous=False, metadata=None, **options)


def write_scanimage(path, pages, **settings):
    """`pages` are (frame number, label). A double underscore in a setting stands for a dot."""
    settings = {"hChannels__channelSave": 1, "hRoiManager__scanFrameRate": 30, **settings}
    header = "\n".join(f"SI.{k.replace('__', '.')} = {v}" for k, v in settings.items())
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for number, label in pages:
            text = f"frameNumbers = {number}\nframeTimestamps_sec = {number / 30:.6f}\n"
            tiff.write(image(label), description=text, software=header, metadata=None)


def write_image_stack(path, summary, pages, spare=0):
    """Micro-Manager's layout. `pages` are (metadata, label), and each links to the next's room."""
    text = json.dumps(summary).encode()
    out = bytearray(struct.pack("<2sHI8I", b"II", 42, 40 + len(text), *[0] * 6, 2355492, len(text)))
    out[8:12] = struct.pack("<I", 54773648)
    out += text
    for metadata, label in pages:
        pixels, text = image(label).tobytes(), json.dumps(metadata).encode() + b"\0"
        at = len(out) + 2 + 8 * 12 + 4
        values = {256: SHAPE[1], 257: SHAPE[0], 258: 16, 259: 1, 262: 1, 273: at, 279: len(pixels)}
        out += struct.pack("<H", 8)
        out += b"".join(struct.pack("<HHII", code, 4, 1, value) for code, value in values.items())
        out += struct.pack("<HHII", 51123, 2, len(text), at + len(pixels))
        out += struct.pack("<I", at + len(pixels) + len(text)) + pixels + text
    path.write_bytes(out + bytes(spare))


def append_ndtiff(folder, axes, label):
    pixels, text = image(label).tobytes(), json.dumps({"ElapsedTime-ms": label}).encode()
    with (folder / "a_NDTiffStack.tif").open("ab") as data:
        at = data.tell()
        data.write(pixels + text)
    parts = [json.dumps(axes).encode(), b"a_NDTiffStack.tif"]
    entry = b"".join(struct.pack("<I", len(part)) + part for part in parts)
    entry += struct.pack("<8I", at, SHAPE[1], SHAPE[0], 1, 0, at + len(pixels), len(text), 0)
    with (folder / "NDTiff.index").open("ab") as index:
        index.write(entry)


@contextlib.contextmanager
def publishing(movie, subscribers=1, period=0.0, **more):
    """A plain pyzmq publisher of time × plane × row × column, from when enough have subscribed."""
    import zmq

    def publish():
        for _ in range(subscribers):
            rig.recv()
        for index, volume in enumerate(movie):
            for plane, pixels in enumerate(volume):
                header = {"version": 1, "dtype": pixels.dtype.name, "shape": pixels.shape}
                header |= {"index": index, "plane": plane, "time": index / 20, **more}
                rig.send_multipart([json.dumps(header).encode(), pixels.tobytes()])
            time.sleep(period)
        rig.send_json({"version": 1, "kind": "end"})

    with zmq.Context() as context, context.socket(zmq.XPUB) as rig:
        rig.xpub_verbose, rig.rcvtimeo, rig.sndhwm, rig.linger = 1, 90_000, 0, 0
        port = rig.bind_to_random_port("tcp://127.0.0.1")
        thread = threading.Thread(target=publish)
        thread.start()
        try:
            yield f"tcp://127.0.0.1:{port}"
        finally:
            thread.join()
