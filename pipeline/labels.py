"""Naming a payload's dataclasses in text, for disks and other hosts, where no pickle may go."""

import collections
import contextlib
import dataclasses
import functools
import importlib
from typing import Any

from .payload import DEVICE, DICT, LIST, RECORD, RECORD_CLASSES, TUPLE


@functools.cache
def label_of(kind: Any) -> str:
    """As in "ranvier.pipeline.frame:Frame:dataclass:pixels,index,time"."""
    is_tuple = issubclass(kind, tuple)
    fields = kind._fields if is_tuple else [field.name for field in dataclasses.fields(kind)]
    form = "tuple" if is_tuple else "dataclass"
    return f"{kind.__module__}:{kind.__name__}:{form}:{','.join(fields)}"


def with_labels(tree: Any) -> Any:
    """A parcel's tree with labels in place of this process's numbers for its classes."""
    if type(tree) is not tuple:
        return tree
    tag, content = tree[:2]
    if tag == RECORD:
        fields = {name: with_labels(item) for name, item in tree[2].items()}
        return tag, label_of(RECORD_CLASSES[content]), fields
    if tag in (LIST, TUPLE):
        return tag, [with_labels(item) for item in content]
    if tag == DICT:
        return tag, [(with_labels(key), with_labels(item)) for key, item in content]
    return (tag, None) if tag == DEVICE else tree


def find_class(label: str) -> type:
    """The class that this process knows by that label, or else one with the same fields.

    It imports nothing but Ranvier's own modules.
    """
    module, name, form, joined = label.split(":")
    fields = joined.split(",") if joined else []
    if module.startswith("ranvier.") and not module.endswith("__main__"):
        with contextlib.suppress(ImportError):  # of an extra or another version: the fields will do
            importlib.import_module(module)
    known, unseen = [], [tuple if form == "tuple" else object]
    while unseen:
        kind = unseen.pop()
        unseen += type.__subclasses__(kind)
        if kind.__name__ == name and kind.__module__ == module and _has_fields(kind, fields):
            known.append(kind)
    if known:
        return min(known, key=lambda kind: "_is_stand_in" in vars(kind))
    stand_in: Any = (
        collections.namedtuple(name, fields)
        if form == "tuple"
        else dataclasses.make_dataclass(name, fields)
    )
    stand_in.__module__, stand_in._is_stand_in = module, True
    return stand_in  # type: ignore[no-any-return]


def _has_fields(kind: type, fields: list[str]) -> bool:
    """Whether the class can take these fields. It may have gained others, with defaults."""
    if not dataclasses.is_dataclass(kind):
        return list(getattr(kind, "_fields", [None])) == fields
    own = {field.name for field in dataclasses.fields(kind)}
    return own >= set(fields) and all(hasattr(kind, name) for name in own - set(fields))


class Classes(dict[Any, type]):
    """Looks each label up once."""

    def __missing__(self, label: str) -> type:
        self[label] = find_class(label)
        return self[label]
