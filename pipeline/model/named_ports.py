"""Nodes that have a port for each of several names, which only their parameters tell."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from ..base.errors import InputError
from .handlers import OnMessage
from .node import Node
from .ports import Input, Output, Port

P = TypeVar("P", bound=Port)


def as_identifier(name: str) -> str:
    return re.sub(r"\W", "_", name)


def name_ports(prefix: str, names: Iterable[str], ports: Iterable[P]) -> dict[str, P]:
    """Pair the names with new ports, each called the prefix and then its name."""
    named: dict[str, P] = {}
    for name, port in zip(names, ports, strict=False):
        port._name = prefix + as_identifier(name)
        if port._name in named:
            raise InputError(f"two names would share the port {port._name}; rename one")
        named[port._name] = port
    return named


class NamedPorts(Node):
    """A node with ports of its own besides those of its class, which `getattr` finds.

    It calls `add_outputs` or `join_inputs`, once, in `__post_init__`.
    """

    if not TYPE_CHECKING:  # or a type checker would let every misspelt attribute through

        def __getattr__(self, name):
            port = self._layout.inputs.get(name) or self._layout.outputs.get(name)
            if port is None:
                raise AttributeError(f"this {type(self).__name__} has no attribute '{name}'")
            return port.__get__(self)


def add_outputs(node: Node, outputs: Mapping[str, Output[Any]]) -> None:
    declared = type(node)._layout
    vars(node)["_layout"] = dataclasses.replace(declared, outputs={**declared.outputs, **outputs})


def join_inputs(node: NamedPorts, handler: str, inputs: Mapping[str, Input[Any]]) -> None:
    """Join these with the input of the handler, which then gets one more argument for each."""
    declared = type(node)._layout
    (cue,) = declared.handlers[handler]
    assert isinstance(cue, OnMessage)
    handlers = declared.handlers | {handler: (OnMessage((*cue.ports, *inputs.values()), None),)}
    vars(node)["_layout"] = dataclasses.replace(
        declared, inputs={**declared.inputs, **inputs}, handlers=handlers
    )
