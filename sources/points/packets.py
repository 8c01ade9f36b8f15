"""Velodyne data packets: grouping them into turns of the sensor, and decoding those."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import Cloud, InputError
from ranvier.pipeline.base.errors import suggest
from ranvier.pipeline.base.extras import require_extra

PACKET_BYTES = 1206
LONGEST_TURN = 0.25  # seconds; the slowest setting, 300 rpm, takes 0.2
_CIRCLE = 36000  # an azimuth counts hundredths of a degree
_HOUR = 3_600_000_000  # a timestamp counts microseconds past the hour
_OUT_OF_ORDER = 1000  # an azimuth that falls by less is a late packet, not a new turn
_MOST_PACKETS = 8192
_FARTHEST = 1000.0  # metres, beyond any sensor; the decoder's own limit is 200
_BLIND = 4  # packets; a longer gap that comes at one place in each turn is out of view


class Decoder:
    """Turns packets into a cloud. An HDL-64E's packets also need `model` and `calibration`."""

    def __init__(self, model: str | None, calibration: str | os.PathLike[str] | None) -> None:
        require_extra("points", "velodyne_decoder")
        import velodyne_decoder as library

        models = library.Model.__members__
        if model is not None and model not in models:
            raise InputError(f"there is no Velodyne model '{model}'. {suggest(model, models)}")
        beams = None
        if calibration is not None:
            try:
                beams = library.Calibration.from_string(Path(calibration).read_text("utf-8-sig"))
            except (OSError, RuntimeError, ValueError) as error:
                raise InputError(f"{calibration} is no Velodyne calibration: {error}") from None
        self._library = library
        self._config = library.Config(
            model=models.get(model),
            calibration=beams,
            max_range=_FARTHEST,
            timestamp_first_packet=True,
        )

    def __call__(self, packets: Iterable[bytes]) -> Cloud:
        """Points' times count from the first packet. Raises ValueError for an unknown model."""
        library = self._library
        packets = list(packets)
        # The decoder takes each packet's hour from a host's time, which must be near and above 0.
        near = (_HOUR + _timestamp(packets[0])) / 1e6 if packets else 0
        scan = library.PacketVector([library.VelodynePacket(near, list(data)) for data in packets])
        rows = np.empty((0, len(library.PointField)), np.float32)
        if scan:
            try:
                _, rows = library.ScanDecoder(self._config).decode(scan)
            except RuntimeError as error:
                raise ValueError(f"{error}; give the sensor's model and calibration") from None
        fields: dict[str, NDArray[Any]] = {
            "intensity": rows[:, library.PointField.intensity].copy(),
            "ring": rows[:, library.PointField.ring].astype(np.uint8),
            "time": rows[:, library.PointField.time].copy(),
        }
        return Cloud.from_xyz(rows[:, :3], fields)


def is_data_packet(data: bytes) -> bool:
    return len(data) == PACKET_BYTES and data[0] == 0xFF and _azimuth(data) < _CIRCLE


def _azimuth(packet: bytes) -> int:
    return int.from_bytes(packet[2:4], "little")


def _timestamp(packet: bytes) -> int:
    return int.from_bytes(packet[1200:1204], "little")


class SensorTurn(NamedTuple):
    """The packets of one revolution, and what was lost before it."""

    packets: list[bytes]
    time: float
    """Of the first packet, in seconds on the sensor's clock, which here runs on past the hour."""
    end: float
    """Of the last packet."""
    lost_packets: int
    """Since the turn before, by the gaps in the sensor's clock. Below 0, it takes back a gap that
    has turned out to be the end of the sensor's field of view."""
    missed_turns: int
    """Of which no packet came, since the turn before."""


class TurnCollector:
    """Collects packets, and ends a turn where the azimuth passes zero."""

    def __init__(self) -> None:
        self._packets: list[bytes] = []
        self._times: list[int] = []
        self._latest: int | None = None
        self._before: tuple[int, int] | None = None  # the last turn's final time and azimuth
        self._gap = 0, 0, 0  # the last turn's longest: where it began, its packets, those counted

    def add(self, packet: bytes) -> SensorTurn | None:
        """The turn that this packet shows to be over, if any."""
        time = _timestamp(packet)
        if self._latest is not None:
            time += round((self._latest - time) / _HOUR) * _HOUR
        self._latest = time
        is_new = bool(self._packets) and (
            _azimuth(packet) < _azimuth(self._packets[-1]) - _OUT_OF_ORDER
            or abs(time - self._times[0]) > LONGEST_TURN * 1e6
            or len(self._packets) >= _MOST_PACKETS
            or self._is_a_turn_later(time)
        )
        turn = self.end() if is_new else None
        self._packets.append(packet)
        self._times.append(time)
        return turn

    def _is_a_turn_later(self, time: int) -> bool:
        """After a gap that hid the passage through zero."""
        swept = _azimuth(self._packets[-1]) - _azimuth(self._packets[0])
        took = self._times[-1] - self._times[0]
        return swept > 0 and took > 0 and (time - self._times[0]) * swept / took > 1.02 * _CIRCLE

    def end(self) -> SensorTurn | None:
        """What has been collected, if anything."""
        if not self._packets:
            return None
        packets, times, before = self._packets, np.array(self._times), self._before
        self._packets, self._times = [], []
        azimuths = np.array([_azimuth(packet) for packet in packets])
        self._before = int(times[-1]), int(azimuths[-1])
        lost = missed = 0
        order = np.argsort(times)
        gaps, places = np.diff(times[order]), azimuths[order][:-1]
        if (gaps > 0).any():
            interval, speed = np.median(gaps[gaps > 0]), np.ptp(azimuths) / np.ptp(times)
            if before is not None and (pause := times[0] - before[0]) > 0:
                gaps, places = np.append(gaps, pause), np.append(places, before[1])
                missed = max(round((before[1] + pause * speed - azimuths[0]) / _CIRCLE) - 1, 0)
            absent = np.maximum(np.round(gaps / interval) - 1, 0).astype(int)
            longest = int(places[absent.argmax()]), int(absent.max())
            lost = int(absent.sum()) - self._out_of_view(*longest, float(interval * speed))
        return SensorTurn(packets, int(times[0]) / 1e6, int(times[-1]) / 1e6, lost, missed)

    def _out_of_view(self, place: int, count: int, sweep: float) -> int:
        """How many packets of this gap and the last were never sent. One covers `sweep`."""
        last_place, last_count, counted = self._gap
        apart = abs((place - last_place + _CIRCLE // 2) % _CIRCLE - _CIRCLE // 2)
        recurs = count > _BLIND and apart <= 2 * sweep and abs(count - last_count) <= 2
        self._gap = place, count, 0 if recurs else count
        return count + counted if recurs else 0
