"""A live Velodyne sensor, over UDP."""

import dataclasses
import logging
import os
import select
import socket

from ranvier.pipeline import Cloud, InputError, Node, Output, every
from ranvier.pipeline.parameters import require_positive
from ranvier.pipeline.stamp import now

from .packets import LONGEST_TURN, Decoder, Turn, Turns, is_data_packet

PORT = 2368
_POLL = 0.002
_PACKETS_A_TICK = 256
_BUFFER_BYTES = 4 << 20
_POSITION_BYTES = 512
_WARNING_EVERY = 5.0
_log = logging.getLogger(__name__)


class Velodyne(Node):
    """Sends a cloud for each turn of the sensor, stamped when its last packet was read.

    It listens on loopback unless `host` names the address of the sensor's network card, or
    "0.0.0.0" for a sensor that broadcasts. `packets` gets the running totals `received`, `lost`
    and `malformed` with each turn and at the end. A turn of which nothing came is dropped as
    `missed`. The stream ends after `scans` clouds, or `idle` seconds after the last packet.
    """

    host: str = "127.0.0.1"
    port: int = PORT
    model: str | None = None
    calibration: str | os.PathLike[str] | None = None
    scans: int | None = None
    idle: float | None = None
    clouds = Output[Cloud]()
    packets = Output[dict[str, int]]()

    def __post_init__(self) -> None:
        if not self.host:
            raise InputError("host is empty; give 127.0.0.1, a network card's address or 0.0.0.0")
        if not 0 < self.port < 1 << 16:
            raise InputError(f"port must be from 1 to 65535, not {self.port}")
        limits = {"scans": self.scans, "idle": self.idle}
        require_positive(**{name: value for name, value in limits.items() if value is not None})

    def setup(self) -> None:
        self._decode = Decoder(self.model, self.calibration)
        self._turns = Turns()
        self._totals = {"received": 0, "lost": 0, "malformed": 0}
        self._index = self._sent = 0
        self._heard_at: float | None = None
        self._warned_at = -_WARNING_EVERY
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        self._socket.setblocking(False)
        try:
            self._socket.bind((self.host, self.port))
        except OSError as error:
            raise InputError(
                f"cannot listen on {self.host}:{self.port}: {error.strerror}. The host is an "
                "address of this computer, not the sensor's, and no other program may hold the port"
            ) from None

    def is_live(self) -> bool:
        return True

    @every(0)
    def receive(self) -> None:
        select.select([self._socket], [], [], _POLL)
        for _ in range(_PACKETS_A_TICK):
            try:
                data = self._socket.recv(1 << 16)
            except BlockingIOError:
                self._notice_silence()
                return
            if is_data_packet(data):
                self._totals["received"] += 1
                self._heard_at = self._heard_at or now()
                turn = self._turns.add(data)
                self._send(turn)
                self._heard_at = now()
                if turn:
                    return
            elif len(data) != _POSITION_BYTES:
                self._totals["malformed"] += 1
                self._warn(f"a datagram of {len(data)} bytes is no Velodyne data packet")

    def flush(self) -> None:
        if self._sent != self.scans:
            self._send(self._turns.end())
        self.packets.send(self._totals, stamp=self.new_stamp())

    def teardown(self) -> None:
        if hasattr(self, "_socket"):
            self._socket.close()

    def _notice_silence(self) -> None:
        silence = now() - (self._heard_at or now())
        if silence > LONGEST_TURN:
            self._send(self._turns.end())
        if self.idle is not None and silence > self.idle:
            self.finish()

    def _send(self, turn: Turn | None) -> None:
        if turn is None:
            return
        self.clouds.drop("missed", turn.missed_turns)
        self._totals["lost"] += turn.lost_packets
        index = self._index + turn.missed_turns
        self._index, stamp = index + 1, self.new_stamp(self._heard_at)
        try:
            cloud = self._decode(turn.packets)
        except ValueError as error:
            self.clouds.drop("undecodable")
            self._warn(str(error))
        else:
            cloud = dataclasses.replace(cloud, index=index, time=turn.time, name=f"{index:06}")
            self.clouds.send(cloud, stamp=stamp)
            self._sent += 1
        self.packets.send(self._totals, stamp=stamp)
        if self._sent == self.scans:
            self.finish()

    def _warn(self, text: str) -> None:
        if now() - self._warned_at >= _WARNING_EVERY:
            self._warned_at = now()
            _log.warning("%s:%s: %s", self.host, self.port, text)
