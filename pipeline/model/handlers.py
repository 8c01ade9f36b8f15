"""The decorators that say when a node's methods run."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ..base.errors import GraphError
from .ports import Input, Output

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class OnMessage:
    """What `@on` leaves on a method: the inputs whose messages call it."""

    ports: tuple[Input[Any], ...]
    within: float | None


@dataclass(frozen=True)
class OnTimer:
    """What `@every` leaves on a method: its period, and where its yields go."""

    seconds: float | Callable[[Any], float]
    into: Output[Any] | None


def cues_of(member: object) -> tuple[OnMessage | OnTimer, ...]:
    return getattr(member, "_ranvier_cues", ()) if inspect.isfunction(member) else ()


def _cued_by(cue: OnMessage | OnTimer) -> Callable[[F], F]:
    def decorate(method: F) -> F:
        name = method.__qualname__
        if inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method):
            raise GraphError(f"{name} is async, but handlers are plain methods")
        if isinstance(cue, OnMessage) and inspect.isgeneratorfunction(method):
            raise GraphError(f"{name} yields, which only @every methods may; call send() instead")
        method.__dict__["_ranvier_cues"] = (*cues_of(method), cue)
        return method

    decorate.__dict__["_ranvier_unapplied"] = True  # left in a class by a bare `@every`
    return decorate


def on(*ports: Input[Any], within: float | None = None) -> Callable[[F], F]:
    """Call the method with each message of a port, or with a matching set from several.

    Messages match when they stem from the same stamp or, given `within`, were acquired no more
    than that many seconds apart. The first port's stamp is the one in hand. A message that finds
    no partner is dropped as `unmatched`.
    """
    if not ports or not all(isinstance(port, Input) for port in ports):
        raise GraphError("@on takes one or more of the class's inputs, as in @on(frames)")
    if within is not None and (len(ports) < 2 or not within >= 0):
        raise GraphError("within= takes seconds, and joins two or more inputs")
    return _cued_by(OnMessage(ports, within))


def every(
    seconds: float | Callable[[Any], float], *, into: Output[Any] | None = None
) -> Callable[[F], F]:
    """Call the method at this period, each time with a new stamp. 0 runs it freely.

    `seconds` may be a function of the node, such as `lambda self: 1 / self.fps`. A generator is
    advanced once a tick: what it yields goes to `into` (by default the node's only output), and
    the node finishes when it returns.
    """
    if not callable(seconds) and not 0 <= seconds < math.inf:
        raise GraphError(f"@every takes zero or more seconds, not {seconds!r}")
    return _cued_by(OnTimer(seconds, into))
