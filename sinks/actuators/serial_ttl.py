"""TTL pulses through a serial port."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Any, Literal

from ranvier.pipeline import InputError
from ranvier.pipeline.extras import require_extra
from ranvier.pipeline.parameters import require_positive

from .base import Actuator

_WRITE_TIMEOUT = 0.1


class SerialTtl(Actuator):
    """Writes `high` and `low` to a board that sets a pin or, with `line`, drives RTS or DTR itself.

    Each character of `high` and `low` is one byte. `settle` is the seconds to wait after opening
    the port, which resets most Arduinos.
    """

    port: str
    baud: int = 115200
    line: Literal["data", "rts", "dtr"] = "data"
    high: str = "1"
    low: str = "0"
    settle: float = 0.0
    _: KW_ONLY
    duration: float | None = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(baud=self.baud)
        if not 0 <= self.settle <= 60:
            raise InputError(f"settle takes 0 to 60 seconds, not {self.settle!r}")
        if (
            not self.high
            or not self.low
            or self.high == self.low
            or max(self.high + self.low) > "ÿ"
        ):
            raise InputError("high and low must differ, and hold characters from 0 to 255")

    def open_device(self) -> None:
        require_extra("serial", "serial")
        import serial

        self._port = serial.Serial(baudrate=self.baud, write_timeout=_WRITE_TIMEOUT, exclusive=True)
        self._port.port = self.port
        if self.line != "data":
            setattr(self._port, self.line, False)  # or opening the port would raise the line
        with self._errors():
            self._port.open()
        time.sleep(self.settle)

    def apply(self, command: Any) -> None:
        self._drive(True)

    def make_safe(self) -> None:
        self._drive(False)

    def close_device(self) -> None:
        self._port.close()

    def _drive(self, is_high: bool) -> None:
        with self._errors():
            if self.line == "data":
                self._port.write((self.high if is_high else self.low).encode("latin-1"))
            else:
                setattr(self._port, self.line, is_high)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # pyserial's own errors are OSErrors
            raise InputError(f"the serial port {self.port} failed: {error}") from None
