"""Frames and values from another program, over ZeroMQ."""

import contextlib
import dataclasses
import math
import time
from collections import deque
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ranvier.pipeline import Frame, InputError, Output, every, notice, resources_of
from ranvier.pipeline.base.stamp import CLOCK, now
from ranvier.pipeline.external import zeromq
from ranvier.pipeline.model.node import TimedSource, context_of
from ranvier.pipeline.model.parameters import require_positive

from ..timing.backlog import CatchUp
from ..timing.sender_clock import Dated, SenderClock

if TYPE_CHECKING:
    from .reader import Arrival, SocketReader

_POLL = 0.001
_MOST_HELD, _MOST_HELD_BYTES = 1000, 256 << 20
_LAST_SECONDS, _LAST_MESSAGES, _LAST_BYTES = 5.0, 100_000, 1 << 30


class _Times(NamedTuple):
    """What a message's header says of when it was acquired."""

    theirs: float | None
    """A moment on the sender's clock."""
    age: float
    """The message's age at that moment, or else when it was sent."""
    host: str | None
    """If `theirs` is the Unix time of sending, on which machine."""


class _Held(NamedTuple):
    """A message that is sent on once its date is final."""

    port: str
    value: Any
    dated: Dated
    age: float
    """At the moment for which `dated` stands."""
    size: int


class ZmqSource(TimedSource):
    """Sends on the frames of one channel and plane, and any values, until it is told the end.

    A message is stamped with its sender's `time` on our clock, or else with the earliest time at
    which it can have come. So a backlog is passed on, but is too old to fire an actuator. A "pull"
    socket makes its sender wait for slow nodes, and drops nothing.

    A message that breaks the format is dropped as `malformed`, one of more than `max_bytes` as
    `oversized`, and a frame with the index of the last as `repeated`. Skipped indices are `missed`.
    An index that falls means that the sender has begun anew, and the count goes on from there.
    With `idle`, the stream also ends that many seconds after its last message.

    A frame of another channel or plane raises a notice, unless its (channel, plane) is in `others`.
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
    others: tuple[tuple[int, int], ...] = ()
    frames = Output[Frame]()
    values = Output[Any]()

    def __post_init__(self) -> None:
        zeromq.check_address(self.address, self.allow_remote)
        require_positive(max_bytes=self.max_bytes, idle=self.idle)
        if self.channel < 0 or self.plane < 0:
            raise InputError("channel and plane count from 0")
        if not all(isinstance(place, tuple) and len(place) == 2 for place in self.others):
            raise InputError("others takes pairs of a channel and a plane, as in ((0, 1), (1, 0))")

    def setup(self) -> None:
        self._last: Frame | None = None
        self._offset = self._refused_since = self._held_bytes = 0
        self._numbers: dict[str, int] = {}
        self._counted_port = "frames"
        self._heard_at = math.inf
        self._has_heard_end = self._is_unnumbered = False
        self._held: deque[_Held] = deque()
        self._clocks: dict[str, SenderClock] = {}
        self._catch_up = CatchUp()
        self._reader = _open(self)
        resources_of(self).callback(self._close)

    def is_live(self) -> bool:
        return self.socket == "sub"

    def is_realtime(self) -> bool:
        return True

    @every(0)
    def receive(self) -> None:
        while not (self._held and self._held[0].dated.is_final):
            if len(self._held) >= _MOST_HELD or self._held_bytes >= _MOST_HELD_BYTES:
                for clock in self._clocks.values():
                    clock.close(1)
            elif not self._listen():
                return
        port, _, dated, _, _ = self._held[0]
        came_at = min(dated.time, dated.earliest)
        if self.is_live() and self._catch_up.must_wait(came_at, context_of(self).has_room(port)):
            time.sleep(_POLL)
        else:
            self._send_oldest()

    def flush(self) -> None:
        if self.socket == "sub":
            self._reader.close()
        elif not self._reader.drain(_LAST_SECONDS, _LAST_MESSAGES, _LAST_BYTES):
            notice(
                f"The sender at {self.address} was still ahead when the run ended. What it had on "
                "its way is lost. End a stream from the sender's side to keep all of it."
            )
        while not (self._has_heard_end and self.socket == "sub") and (last := self._reader.take()):
            self._take(last)
        for clock in self._clocks.values():
            clock.close()
        while self._held:
            self._send_oldest()

    def _close(self) -> None:
        self._reader.close()
        for held in self._held:
            getattr(self, held.port).drop("stopped")
        if self.socket == "pull" or not self._has_heard_end:
            self._drop_unread("stopped", len(self._reader.waiting))

    def _listen(self) -> bool:
        """Take in one message. False if there is nothing more to do on this tick."""
        empty_at, held = self._reader.empty_at, len(self._held)
        if self._has_heard_end:
            time.sleep(_POLL * bool(held))
            empty_at = now()
        elif arrival := self._reader.take(_POLL):
            self._take(arrival)
            return len(self._held) > held
        for clock in self._clocks.values():
            clock.heard_nothing(empty_at)
        is_idle = self.idle is not None and empty_at - self._heard_at > self.idle
        if not held and (self._has_heard_end or is_idle):
            self.finish()
        return False

    def _send_oldest(self) -> None:
        port, value, dated, age, size = self._held.popleft()
        self._held_bytes -= size
        clock = self._clocks.get("frames")
        if port == "frames" and clock and not clock.is_in_seconds:
            value = dataclasses.replace(value, time=None)
        getattr(self, port).send(value, stamp=self.new_stamp(dated.time - age))

    def _take(self, arrival: "Arrival") -> None:
        self._heard_at = arrival.latest
        if arrival.skipped:
            self._drop_unread("overrun", arrival.skipped)
        try:
            self._read(arrival)
        except zeromq.Malformed as error:
            self._refuse("malformed", str(error))
        if self._reader.may_have_lost and self._is_unnumbered:
            notice(
                f"So many messages piled up at {self.address} that the sender may have dropped "
                'some. Give each a `number` to have them counted, or use socket="pull".'
            )

    def _read(self, arrival: "Arrival") -> None:
        parts = arrival.parts
        if self.topic and parts.pop(0) != self.topic.encode():
            if self.socket == "pull":  # nobody else will get it
                self._drop_unread("other topic", 1)
            return
        if not parts:
            raise zeromq.Malformed("it has a topic and no header")
        if arrival.size > self.max_bytes or len(parts[0]) > zeromq.MAX_HEADER_BYTES:
            self._refuse("oversized", f"it has {arrival.size} bytes, {len(parts[0])} in its header")
            return
        header = zeromq.read_header(parts[0])
        kind, missed = header.get("kind", "frame"), 0
        if kind == "end":
            self._has_heard_end = True
        elif kind == "value":
            self._counted_port = "values"
            self._is_unnumbered |= "number" not in header
            value = zeromq.read_value(header, parts[1:])
            self._hold("values", value, self._times(header), arrival)
        elif kind != "frame":
            raise zeromq.Malformed(f"its kind is {kind!r:.40}, not frame, value or end")
        elif self._is_wanted(header):
            self._is_unnumbered |= not header.keys() & {"number", "index"}
            next_index = self._last.index + 1 if self._last else 0
            frame = zeromq.read_frame(header, parts[1:], next_index)
            missed = self._take_frame(frame, self._times(header), arrival)
        self._count_missed(header, missed)

    def _is_wanted(self, header: dict[str, Any]) -> bool:
        place, own = _place_of(header), (self.channel, self.plane)
        if place != own and place not in self.others:
            # Two that pull from one sender each get half of its messages, and only one can bind.
            needs = "a source" if self.is_live() and not self.bind else "an address and a source"
            notice(
                f"{self.address} also sends channel {place[0]}, plane {place[1]}. This source "
                f"takes only channel {own[0]}, plane {own[1]}, and no other is passed on or "
                f"recorded. To keep one, give it {needs} of its own. `others` lists those that "
                "are left out on purpose.",
                topic="others",
            )
        return place == own

    def _take_frame(self, frame: Frame, times: _Times, arrival: "Arrival") -> int:
        """Returns how many frames before it were missed."""
        missed = 0
        if last := self._last:
            now_is, was = ((f.pixels.shape, f.pixels.dtype.name) for f in (frame, last))
            if now_is != was:
                raise zeromq.Malformed(f"its frame is {now_is}, but those before are {was}")
            if frame.index == last.index:
                self._refuse("repeated", f"its index is {frame.index} again")
                return 0
            if frame.index < last.index:
                self._offset += last.index + 1 - frame.index
            # A gap that refused messages account for has been counted already.
            missed = max(frame.index - last.index - 1 - self._refused_since, 0)
            self.frames.drop("missed", missed)
        self._last, self._refused_since = frame, 0
        frame = dataclasses.replace(frame, index=frame.index + self._offset)
        self._hold("frames", frame, times, arrival)
        return missed

    def _count_missed(self, header: dict[str, Any], counted: int) -> None:
        """By `number`. A pushing sender loses nothing, and may share its messages out."""
        if self.socket == "sub" and isinstance(number := header.get("number"), int | float):
            sender = str(header.get("origin"))[:80] if self.bind else ""
            if 0 <= number < 2**53 and (sender in self._numbers or len(self._numbers) < 1000):
                gap = int(number) - self._numbers.get(sender, int(number)) - counted
                self._numbers[sender] = int(number) + 1
                getattr(self, self._counted_port).drop("missed", max(gap, 0))

    def _times(self, header: dict[str, Any]) -> _Times:
        read = zeromq.read_seconds
        acquired, sent, age = read(header, "time"), read(header, "sent"), read(header, "age", 0)
        if age is not None and sent is not None:
            return _Times(sent, age, str(header.get("host", ""))[:80])
        return _Times(None if acquired is None else acquired + (age or 0), age or 0, None)

    def _hold(self, port: str, value: Any, times: _Times, arrival: "Arrival") -> None:
        theirs, age, host = times
        dated = Dated(0, arrival.earliest, arrival.latest, arrival.earliest, is_final=True)
        # Two machines may have one name, so only a local address shows that the clock is ours.
        if theirs is not None and host == CLOCK and not self.allow_remote:
            dated.time = min(now() - (time.time() - theirs), arrival.latest)
        elif theirs is not None:
            key = port if host is None else "sent"
            if key not in self._clocks:
                self._clocks[key] = SenderClock(in_order=key != "values")
            dated = self._clocks[key].date(theirs, arrival.earliest, arrival.latest)
        for clock in self._clocks.values():
            clock.heard_nothing(arrival.earliest)
        self._held.append(_Held(port, value, dated, age, arrival.size))
        self._held_bytes += arrival.size

    def _drop_unread(self, reason: str, count: int) -> None:
        """What they were meant to be is unknown, so both outputs count them."""
        self._refused_since += count
        self._numbers = {sender: number + count for sender, number in self._numbers.items()}
        self.frames.drop(reason, count)
        self.values.drop(reason, count)

    def _refuse(self, reason: str, detail: str) -> None:
        if reason == "repeated":
            self.frames.drop(reason)
        else:
            self._drop_unread(reason, 1)
        notice(f"A message at {self.address} was refused as {reason}: {detail}.", topic=reason)


def _place_of(header: dict[str, Any]) -> tuple[int, int]:
    return zeromq.read_count(header, "channel", 0), zeromq.read_count(header, "plane", 0)


def _open(source: ZmqSource) -> "SocketReader":
    from .reader import SocketReader

    return SocketReader(source.address, source.socket == "pull", source.bind, source.topic)


def survey(
    source: ZmqSource, seconds: float, patience: float
) -> tuple[int, int, list[Frame], list[str]]:
    """Listen for `seconds` from the first message, which may take `patience` seconds to come.

    Gives the numbers of channels and planes, the frames of the source's own (all with the first
    one's pixels, and timed on arrival if need be), and what was wrong with any message.
    """
    frames: list[Frame] = []
    clock, arrivals = SenderClock(), []
    places = {(0, 0)}
    faults: dict[str, None] = {}
    with contextlib.closing(_open(source)) as reader:
        ends_at = now() + patience
        while now() < ends_at and (arrival := reader.take(max(ends_at - now(), _POLL))):
            ends_at = min(ends_at, now() + seconds)
            first, *parts = arrival.parts[bool(source.topic) :] or [b""]
            try:
                header = zeromq.read_header(first)
                if header.get("kind", "frame") == "frame":
                    frame = zeromq.read_frame(header, parts, len(frames))
                    places.add(place := _place_of(header))
                    if place == (source.channel, source.plane):
                        arrivals.append(arrival.latest)
                        at = arrival.latest if frame.time is None else frame.time
                        clock.date(at, arrival.earliest, arrival.latest)
                        pixels = (frames or [frame])[0].pixels
                        frames.append(dataclasses.replace(frame, pixels=pixels, time=at))
            except zeromq.Malformed as error:
                faults[f"A message is malformed: {error}."] = None
    notes = list(faults)[:3]
    if not clock.is_in_seconds:
        frames = [dataclasses.replace(f, time=at) for f, at in zip(frames, arrivals, strict=True)]
    if not frames:
        raise InputError(" ".join([f"no frame of that plane came from {source.address}.", *notes]))
    channels, planes = (max(numbers) + 1 for numbers in zip(*places, strict=True))
    return channels, planes, frames, notes
