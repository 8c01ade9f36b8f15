"""Live parameters as text for the page, and back."""

import ast
import contextlib
import numbers
import typing
from typing import Any, Literal

import numpy as np

from ranvier.pipeline import InputError, Run
from ranvier.pipeline.model.parameters import Parameter

LONGEST = 2000


def describe_controls(run: Run) -> list[dict[str, Any]]:
    return [
        describe_control(node, name, placed.node._layout.parameters[name].annotation, value)
        for node, placed in run._graph._nodes.items()
        for name, value in run._live_parameters(node).items()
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
        "takes_many": _fits(Parameter(annotation), (0, 1)),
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
    placed = run._graph._nodes.get(node)
    parameter = (placed and placed.node._layout.parameters.get(name)) or Parameter()
    readings = _readings(text)
    value = next((each for each in readings if _fits(parameter, each)), readings[0])
    run.set(node, **{name: value})
    return value


def _readings(text: str) -> list[object]:
    """What the text may mean, the likeliest first. Words need no quotes, nor lists brackets."""
    if not text.strip():
        return [None, (), [], text]
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        value = ast.literal_eval(text.strip())
        items = value if isinstance(value, tuple | list) else [value]
        return [value, text, tuple(items), list(items)]
    return [text]


def _fits(parameter: Parameter, value: object) -> bool:
    try:
        parameter.check("", value)
    except InputError:
        return False
    return True
