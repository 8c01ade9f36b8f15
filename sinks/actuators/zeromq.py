"""Commands to another program, such as ScanImage or Bonsai, over ZeroMQ."""

from typing import Any

from .base import Actuator, Refusal


class ZmqActuator(Actuator):
    """Publishes a message of the kind "command" for each command, and "safe" for the safe state.

    While nobody subscribes, commands are refused as `no listener` and none is kept for later.
    """

    address: str = "tcp://127.0.0.1:5556"
    bind: bool = True
    topic: str = ""
    allow_remote: bool = False

    def __post_init__(self) -> None:
        from ranvier.pipeline.transport import zeromq

        super().__post_init__()
        zeromq.check_address(self.address, self.allow_remote)

    def open_device(self) -> None:
        import zmq

        from ranvier.pipeline.transport import zeromq

        self._wire = zeromq
        self._subscriptions: set[bytes] = set()
        # Unless IMMEDIATE, a connecting socket would save up commands for a peer that is away.
        self._socket = zeromq.open_socket(zmq.XPUB, self.address, self.bind, {zmq.IMMEDIATE: 1})

    def apply(self, command: Any) -> None:
        parts = self._wire.encode("command", command, self.stamp, duration=self.on_time(command))
        if not self._publish(parts):
            raise Refusal("no listener")

    def make_safe(self) -> None:
        self._publish(self._wire.encode("safe"))

    def close_device(self) -> None:
        self._wire.close_socket(self._socket)

    def _publish(self, parts: list[bytes]) -> bool:
        while self._socket.poll(0):
            news = self._socket.recv()
            (self._subscriptions.add if news[:1] == b"\1" else self._subscriptions.discard)(
                news[1:]
            )
        parts = [self.topic.encode(), *parts] if self.topic else parts
        is_heard = any(map(parts[0].startswith, self._subscriptions))
        if is_heard:
            self._socket.send_multipart(parts)
        return is_heard
