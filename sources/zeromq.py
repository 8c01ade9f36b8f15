"""Frames and values from another program, over ZeroMQ."""

import logging
from typing import Any, Literal

from ranvier.pipeline import Frame, InputError, Node, Output, every
from ranvier.pipeline.parameters import require_positive
from ranvier.pipeline.stamp import now

_POLL_MS = 1
_WAITING_MESSAGES = 256
_WARNING_EVERY = 5.0
_log = logging.getLogger(__name__)


class ZmqSource(Node):
    """Sends on the frames of one channel and plane, and any values, until it is told the end.

    A message that breaks the format is dropped as `malformed`, one of more than `max_bytes` as
    `oversized`, and a frame with the index of the last as `repeated`. Skipped indices are `missed`.
    An index that falls means that the sender has begun anew, and the count goes on from there.
    With `idle`, the stream also ends that many seconds after its last message.
    """

    address: str = "tcp://127.0.0.1:5555"
    socket: Literal["sub", "pull"] = "sub"
    bind: bool = False
    topic: str = ""
    channel: int = 0
    plane: int = 0
    idle: float | None = None
    max_bytes: int = 64 << 20
    allow_remote: bool = False
    frames = Output[Frame]()
    values = Output[Any]()

    def __post_init__(self) -> None:
        from ranvier.pipeline.transport import zeromq

        zeromq.check_address(self.address, self.allow_remote)
        require_positive(max_bytes=self.max_bytes, idle=1 if self.idle is None else self.idle)
        if self.channel < 0 or self.plane < 0:
            raise InputError("channel and plane count from 0")

    def setup(self) -> None:
        from ranvier.pipeline.transport import zeromq

        self._wire = zeromq
        self._last: Frame | None = None
        self._offset = 0
        self._refused_since = 0
        self._heard_at: float | None = None
        self._warned_at = -_WARNING_EVERY
        self._socket = _open(self)

    def is_live(self) -> bool:
        return True

    @every(0)
    def receive(self) -> None:
        if self._socket.poll(_POLL_MS):
            parts = self._socket.recv_multipart()
            self._heard_at = now()
            try:
                self._take(parts)
            except self._wire.Malformed as error:
                self._refuse("malformed", str(error))
        elif self.idle and self._heard_at and now() - self._heard_at > self.idle:
            self.finish()

    def teardown(self) -> None:
        if hasattr(self, "_socket"):
            self._wire.close_socket(self._socket)

    def _take(self, parts: list[bytes]) -> None:
        if self.topic and parts.pop(0) != self.topic.encode():
            return
        if not parts:
            raise self._wire.Malformed("it has a topic and no header")
        size = sum(map(len, parts))
        if size > self.max_bytes or len(parts[0]) > self._wire.MAX_HEADER_BYTES:
            self._refuse("oversized", f"it has {size} bytes, {len(parts[0])} in its header")
            return
        header = self._wire.read_header(parts[0])
        kind = header.get("kind", "frame")
        if kind == "end":
            self.finish()
        elif kind == "value":
            value = self._wire.read_value(header, parts[1:])
            self.values.send(value, stamp=self.new_stamp(self._heard_at))
        elif kind != "frame":
            raise self._wire.Malformed(f"its kind is {kind!r:.40}, not frame, value or end")
        elif self._is_wanted(header):
            next_index = self._last.index + 1 if self._last else 0
            self._take_frame(self._wire.read_frame(header, parts[1:], next_index))

    def _is_wanted(self, header: dict[str, Any]) -> bool:
        place = [self._wire.read_count(header, key, 0) for key in ("channel", "plane")]
        return place == [self.channel, self.plane]

    def _take_frame(self, frame: Frame) -> None:
        if last := self._last:
            now_is, was = ((f.pixels.shape, f.pixels.dtype.name) for f in (frame, last))
            if now_is != was:
                raise self._wire.Malformed(f"its frame is {now_is}, but those before are {was}")
            if frame.index == last.index:
                self._refuse("repeated", f"its index is {frame.index} again")
                return
            if frame.index < last.index:
                self._offset += last.index + 1 - frame.index
            # A gap that refused messages account for has been counted already.
            self.frames.drop("missed", max(frame.index - last.index - 1 - self._refused_since, 0))
        self._last, self._refused_since = frame, 0
        frame = Frame(frame.pixels, frame.index + self._offset, frame.time)
        self.frames.send(frame, stamp=self.new_stamp(self._heard_at))

    def _refuse(self, reason: str, detail: str) -> None:
        self.frames.drop(reason)
        if reason != "repeated":  # what it was meant to be is unknown, so both outputs count it
            self._refused_since += 1
            self.values.drop(reason)
        if now() - self._warned_at >= _WARNING_EVERY:
            self._warned_at = now()
            _log.warning("%s: a message was refused as %s: %s", self.address, reason, detail)


def _open(source: ZmqSource) -> Any:
    import zmq

    from ranvier.pipeline.transport.zeromq import open_socket

    options: dict[int, int | bytes] = {zmq.RCVHWM: _WAITING_MESSAGES, zmq.LINGER: 0}
    if source.socket == "sub":
        options[zmq.SUBSCRIBE] = source.topic.encode()
    kind = zmq.SUB if source.socket == "sub" else zmq.PULL
    return open_socket(kind, source.address, source.bind, options)


def survey(
    source: ZmqSource, seconds: float, patience: float
) -> tuple[int, int, list[Frame], list[str]]:
    """Listen for `seconds` from the first message, which may take `patience` seconds to come.

    Gives the numbers of channels and planes, the frames of the source's own (all with the first
    one's pixels, and timed on arrival if need be), and what was wrong with any message.
    """
    from ranvier.pipeline.transport import zeromq

    frames: list[Frame] = []
    places = {(0, 0)}
    faults: dict[str, None] = {}
    socket, ends_at = _open(source), now() + patience
    try:
        while now() < ends_at and socket.poll(1000 * max(ends_at - now(), 0)):
            ends_at = min(ends_at, now() + seconds)
            first, *parts = socket.recv_multipart()[bool(source.topic) :] or [b""]
            try:
                header = zeromq.read_header(first)
                if header.get("kind", "frame") == "frame":
                    frame = zeromq.read_frame(header, parts, len(frames))
                    channel, plane = (zeromq.read_count(header, k, 0) for k in ("channel", "plane"))
                    places.add((channel, plane))
                    if (channel, plane) == (source.channel, source.plane):
                        time = now() if frame.time is None else frame.time
                        frames.append(Frame((frames or [frame])[0].pixels, frame.index, time))
            except zeromq.Malformed as error:
                faults[f"A message is malformed: {error}."] = None
    finally:
        zeromq.close_socket(socket)
    notes = list(faults)[:3]
    if not frames:
        raise InputError(" ".join([f"no frame of that plane came from {source.address}.", *notes]))
    channels, planes = (max(numbers) + 1 for numbers in zip(*places, strict=True))
    return channels, planes, frames, notes
