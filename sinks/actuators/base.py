"""The safeguards that every output to a device shares."""

import contextlib
import math
import os
import threading
import time
from collections import deque
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Any

import numpy as np

from ranvier.pipeline import Input, InputError, Node, Output, Stamp, every, live, on
from ranvier.pipeline.parameters import require_positive
from ranvier.pipeline.stamp import now

from .limits import DutyMeter
from .log import CommandLog, Outcome, Result, as_text

_REPORT_EVERY = 0.05


class Refusal(Exception):
    """Raised by `vet` or `apply` to turn a command down. The message is logged as the reason."""


class Actuator(Node):
    """Passes commands to a device within limits, and brings the device back to its safe state.

    A command turns the output on for `duration` seconds or, if that is None, until the next one.
    The command False turns it off, and is never refused. Any other is refused if its frame is
    older than `deadline` seconds, if it comes sooner than 1 / `max_rate` after the last, if a
    pulse is still running, or if the output would be on for more than `max_duty` of any
    `duty_window` seconds.

    The output goes safe at the start, at the end of a pulse, after `silence` seconds without an
    accepted command, and on every way out of the run. A thread sees to the times, so they hold
    while a handler hangs. With `dry_run`, the device is not even opened.

    Everything is written to the CSV file `log`, by default a new one in ranvier-out, and sent on
    `outcomes`. A subclass defines `apply` and `make_safe`, and may define `open_device`,
    `close_device`, `vet`, `is_off` and `on_time`. They are never called at the same time.
    """

    _: KW_ONLY
    duration: float | None = None
    deadline: float = live(0.1)
    max_rate: float = live(50.0)
    max_duty: float = live(1.0)
    duty_window: float = 10.0
    silence: float = 1.0
    dry_run: bool = False
    log: str | os.PathLike[str] | None = None
    commands = Input[Any]()
    outcomes = Output[Outcome]()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # What names the device comes first, so that SerialTtl("COM3") means the port.
        shared = Actuator._layout.parameters
        fields = cls._layout.parameters.items()
        ordered = sorted(fields, key=lambda field: (not field[1].required, field[0] in shared))
        cls._layout.parameters = dict(ordered)

    def open_device(self) -> None:
        """Take hold of the device."""

    def apply(self, command: Any) -> None:
        """Turn the output on, without waiting for the pulse to end."""
        raise NotImplementedError

    def make_safe(self) -> None:
        """Turn the output off. It may be off already, and this may run on another thread."""
        raise NotImplementedError

    def close_device(self) -> None:
        """Let go of the device, which has been made safe."""

    def vet(self, command: Any) -> None:
        """Raise Refusal for a command that must not be applied. It also runs in a dry run."""

    def is_off(self, command: Any) -> bool:
        """Whether a command asks for the safe state. By default only False does."""
        return isinstance(command, bool | np.bool_) and not command

    def on_time(self, command: Any) -> float | None:
        """The seconds for which a command turns the output on. None holds it."""
        return self.duration

    def __post_init__(self) -> None:
        if Actuator.apply is type(self).apply or Actuator.make_safe is type(self).make_safe:
            raise TypeError(f"{type(self).__name__} must define apply() and make_safe()")
        require_positive(
            deadline=self.deadline,
            max_rate=self.max_rate,
            duty_window=self.duty_window,
            silence=self.silence,
        )
        if not 0 < self.max_duty <= 1:
            raise InputError(f"max_duty is a share above 0 and up to 1, not {self.max_duty!r}")
        if self.duration is not None:
            require_positive(duration=self.duration)
            if self.max_duty < 1 and self.duration > self.max_duty * self.duty_window:
                raise InputError(
                    "duration is more than max_duty of duty_window: no pulse would fit"
                )

    def is_external(self) -> bool:
        return True

    def setup(self) -> None:
        self._turn = threading.Condition()
        self._duty = DutyMeter(self.duty_window)
        self._unsent: deque[tuple[Outcome, Stamp | None]] = deque()
        self._on_since: float | None = None
        self._off_at, self._off_reason = math.inf, ""
        self._accepted_at = -math.inf
        self._cause: Stamp | None = None
        self._fault: Exception | None = None
        self._has_ended = False
        self._held = contextlib.ExitStack()
        stem = f"{self._running.name}-{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**6:06}"
        path = Path(self.log or Path("ranvier-out", f"{stem}.commands.csv"))
        is_restart = self._running.life > 0
        self._log = CommandLog(path, is_restart)
        self._held.callback(self._log.close)
        if not self.dry_run:
            self.open_device()
            self._held.callback(self.close_device)
        self._held.callback(self._end)
        self._go_safe("restart" if is_restart else "start")
        if is_restart:  # what it did before is forgotten, so assume the most that was allowed
            self._accepted_at = now()
            self._duty.add(now() - self.duty_window, now())
        threading.Thread(target=self._keep_watch, name="ranvier-actuator", daemon=True).start()

    @on(commands)
    def _obey(self, command: Any) -> None:
        stamp = self.stamp
        with self._turn:
            self._raise_fault()
            if now() >= self._off_at:
                self._go_safe(self._off_reason)
            try:
                if self.is_off(command):
                    self._cause = stamp
                    self._go_safe("command")
                else:
                    self._turn_on(command, stamp)
            except Refusal as refusal:
                self._note("refused", str(refusal), stamp, command)
            except Exception as error:
                self._note("failed", type(error).__name__, stamp, command)
                raise
        self._report()

    @every(_REPORT_EVERY)
    def _report(self) -> None:
        while self._unsent:
            outcome, cause = self._unsent.popleft()
            self.outcomes.send(outcome, stamp=cause)
        self._raise_fault()

    def flush(self) -> None:
        self._end()
        self._report()

    def teardown(self) -> None:
        self._held.close()

    def _turn_on(self, command: Any, stamp: Stamp) -> None:
        self.vet(command)
        length, started = self.on_time(command), now()
        if not started - stamp.time <= self.deadline:
            raise Refusal("deadline")
        if started - self._accepted_at < 1 / self.max_rate:
            raise Refusal("rate")
        if self._on_since is not None:
            if self._off_reason == "pulse ended":
                raise Refusal("pulse running")
            self._duty.add(self._on_since, started)
            self._on_since = started
        allowed = self._duty.allowance(started, self.max_duty)
        if allowed < (length or 1 / self.max_rate):
            raise Refusal("duty")
        if not self.dry_run:
            self.apply(command)
        applied = now()
        self._on_since, self._accepted_at, self._cause = started, started, stamp
        if length is not None:
            self._off_at, self._off_reason = started + length, "pulse ended"
        elif allowed < self.silence:
            self._off_at, self._off_reason = started + allowed, "duty"
        else:
            self._off_at, self._off_reason = started + self.silence, "silence"
        self._turn.notify()
        self._note("dry run" if self.dry_run else "sent", "", stamp, command, applied)

    def _go_safe(self, reason: str) -> None:
        self._off_at = math.inf
        if not self.dry_run:
            self.make_safe()
        if self._on_since is not None:
            self._duty.add(self._on_since, now())
            self._on_since = None
        self._note("safe", reason, self._cause)

    def _end(self) -> None:
        with self._turn:
            # If going safe failed in flush(), teardown() tries again.
            must_go_safe = not self._has_ended or self._on_since is not None
            self._has_ended = True
            self._turn.notify()
            if must_go_safe:
                self._go_safe("end")

    def _keep_watch(self) -> None:
        with self._turn:
            while not self._has_ended:
                left = self._off_at - now()
                if left > 0:
                    self._turn.wait(min(left, 3600))
                    continue
                try:
                    self._go_safe(self._off_reason)
                except Exception as error:
                    self._fault = error

    def _raise_fault(self) -> None:
        fault, self._fault = self._fault, None
        if fault is not None:
            raise fault

    def _note(
        self,
        result: Result,
        reason: str,
        cause: Stamp | None,
        command: object = None,
        at: float | None = None,
    ) -> None:
        at = at or now()
        is_command = result != "safe"
        age = at - cause.time if cause and is_command else None
        outcome = Outcome(result, reason, as_text(command) if is_command else "", at, age)
        self._unsent.append((outcome, cause))
        self._log.write(outcome, cause)
