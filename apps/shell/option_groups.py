"""Options that several commands take, declared once as the fields of a dataclass."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any


def with_groups_expanded(command: Callable[..., None]) -> Callable[..., None]:
    """Typer is shown the fields of each parameter that is a dataclass, and that gets them whole."""
    own = inspect.signature(command).parameters
    groups = {
        name: inspect.signature(parameter.annotation).parameters
        for name, parameter in own.items()
        if isinstance(parameter.annotation, type) and dataclasses.is_dataclass(parameter.annotation)
    }

    @functools.wraps(command)
    def expanded(**options: Any) -> None:
        for name, fields in groups.items():
            options[name] = own[name].annotation(**{key: options.pop(key) for key in fields})
        command(**options)

    shown = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, parameter in own.items()
        for each in groups.get(name, {name: parameter}).values()
    ]
    expanded.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    expanded.__annotations__ = {each.name: each.annotation for each in shown}
    return expanded
