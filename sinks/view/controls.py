"""Live parameters as text for the page, and back."""

import numbers
import typing
from typing import Any, Literal

import numpy as np

from ranvier.pipeline import InputError, Run
from ranvier.pipeline.model.parameter_text import parse_value
from ranvier.pipeline.model.parameters import accepts

LONGEST = 2000


def describe_controls(run: Run) -> list[dict[str, Any]]:
    types = run.live_types()
    return [
        describe_control(node, name, types[node][name], value)
        for node, values in run.live_parameters().items()
        for name, value in values.items()
    ]


def describe_control(node: str, name: str, annotation: object, value: object) -> dict[str, Any]:
    choices = typing.get_args(annotation) if typing.get_origin(annotation) is Literal else ()
    items = value if isinstance(value, tuple | list) else [value]
    return {
        "node": node,
        "name": name,
        "text": as_text(value)[:LONGEST],
        "choices": [*map(as_text, (False, True) if annotation is bool else choices)],
        "slides": annotation is float,
        "ids": [int(item) for item in items[:LONGEST] if isinstance(item, numbers.Integral)],
        "takes_many": accepts(annotation, (0, 1)),
    }


def as_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.7g}"  # a longer one would hide its exponent
    if isinstance(value, tuple) and all(isinstance(item, numbers.Real) for item in value):
        return ", ".join(map(as_text, value))
    with np.printoptions(legacy="1.25"):
        return value if isinstance(value, str) else repr(value)


def set_from_text(run: Run, node: str, name: str, text: str) -> object:
    """Returns the value. Raises InputError or GraphError, as `Run.set` does."""
    if len(text) > LONGEST:
        raise InputError(f"a value takes at most {LONGEST} characters")
    value = parse_value(text, run.live_types().get(node, {}).get(name, Any))
    run.set(node, **{name: value})
    return value
