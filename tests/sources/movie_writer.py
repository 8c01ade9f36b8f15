"""A script that writes a movie as a microscope does: bit by bit, with pauses in mid-frame."""

import io
import random
import sys
import time
from pathlib import Path

import tifffile

sys.path.insert(0, str(Path(__file__).parent.parent))
from movie_kit import append_ndtiff, image, stack, write_image_stack

COUNT = 30
SHAPE = (32, 32)
chance = random.Random(0)


class Hesitant(io.FileIO):
    """Splits every write, so that a reader sees each half-written state."""

    def write(self, data):
        data = bytes(data)
        cut = chance.randrange(len(data) + 1) if len(data) > 8 else 0
        super().write(data[:cut])
        time.sleep(0.002 if cut else 0)
        super().write(data[cut:])
        return len(data)

    def fileno(self):
        raise io.UnsupportedOperation  # or NumPy would write past this class


def pages(path, labels, **options):
    with Hesitant(path, "w+") as file, tifffile.TiffWriter(file, bigtiff=True) as tiff:
        for label in labels:
            tiff.write(image(label, SHAPE), contiguous=False, metadata=None, **options)


def trickle(path, content, room=0):
    with path.open("wb", buffering=0) as file:
        file.truncate(room)
        rest = io.BytesIO(content)
        while piece := rest.read(2 * chance.randrange(1, len(content) // 200)):
            file.write(piece)
            time.sleep(0.001)


def main(kind, folder):
    every = range(1, COUNT + 1)
    draft = folder.parent / "draft.tif"
    if kind in ("growing", "compressed"):
        pages(folder / "a.tif", every, compression="zlib" if kind == "compressed" else None)
    elif kind == "rolling":
        for start in range(0, COUNT, 7):
            pages(folder / f"a_{start // 7 + 8}.tif", every[start : start + 7])
    elif kind == "folder":
        for label in every:
            pages(folder / f"a_{label}.tif", [label])
    elif kind == "overtaking":
        for label in (1, 2, 4, 3, 7, 6, 5, *every[7:]):
            pages(folder / f"a_{label}.tif", [label])
            time.sleep(0.05 if label < 8 else 0)
    elif kind == "timestamped":
        for label in every:
            pages(folder / f"a_{time.time_ns()}.tif", [label])
    elif kind == "channels":
        for label in every:
            pages(folder / f"T_Cycle00001_Ch2_{label:06}.ome.tif", [99])
            pages(folder / f"T_Cycle00001_Ch1_{label:06}.ome.tif", [label])
    elif kind == "imagej":
        tifffile.imwrite(draft, stack(COUNT, shape=SHAPE), imagej=True, metadata={"axes": "TYX"})
        trickle(folder / "a.tif", draft.read_bytes())
    elif kind == "preallocated":
        pages(draft, every)
        trickle(folder / "a.tif", draft.read_bytes(), room=1 << 20)
    elif kind == "micromanager":
        write_image_stack(draft, {}, [({"FrameIndex": label - 1}, label) for label in every])
        trickle(folder / "a_MMStack.ome.tif", draft.read_bytes(), room=1 << 20)
    elif kind == "ndtiff":
        (folder / "NDTiff.index").touch()
        for label in every:
            append_ndtiff(folder, {"time": label - 1}, label)
            time.sleep(0.005)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
