"""The names of types in text, for disks and other hosts, where no pickle may go.

One of our types is named by the outermost package that offers it, and not by the file that
defines it, so files can move while stored data stays readable.
"""

import collections
import contextlib
import dataclasses
import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from ..base.errors import RecordingError
from .parcel import DEVICE, DICT, LIST, RECORD, RECORD_CLASSES, TUPLE

Fields = dict[str, Any]


def is_ours(name: str) -> bool:
    """Of a module, or of what `name_of` gives."""
    return name.startswith("ranvier.") and "__main__" not in name


def public_module(thing: Any) -> str:
    module: str = thing.__module__
    parts = module.split(".") if is_ours(module) else []
    packages = (".".join(parts[:depth]) for depth in range(2, len(parts)))
    offering = (p for p in packages if getattr(sys.modules.get(p), thing.__name__, None) is thing)
    return next(offering, module)


def name_of(thing: Any) -> str:
    """Of a class or a function, as in "ranvier.pipeline:Frame"."""
    return f"{public_module(thing)}:{thing.__qualname__}"


def look_up(name: str, may_import: bool = False) -> Any:
    """What `name_of` named. Importing a module runs it, so by default only ours are imported."""
    module, path = name.split(":")
    if module == "__main__" or "<" in path:
        raise RecordingError(f"{path} was defined in a script or inside a function")
    if not (may_import or is_ours(module) or module in sys.modules):
        raise RecordingError(f"{module} is not imported")
    try:
        return functools.reduce(getattr, path.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise RecordingError(f"{module}.{path} cannot be imported ({error})") from None


@functools.cache
def label_of(kind: Any) -> str:
    """As in "ranvier.pipeline:Frame:dataclass:pixels,index,time"."""
    is_tuple = issubclass(kind, tuple)
    fields = kind._fields if is_tuple else [field.name for field in dataclasses.fields(kind)]
    form = "tuple" if is_tuple else "dataclass"
    return f"{public_module(kind)}:{kind.__name__}:{form}:{','.join(fields)}"


def with_labels(tree: Any) -> Any:
    """A parcel's tree with labels in place of this process's numbers for its classes."""
    return map_records(tree, lambda number, fields: (label_of(RECORD_CLASSES[number]), fields))


def map_records(tree: Any, change: Callable[[Any, Fields], tuple[Any, Fields]]) -> Any:
    """A tree with each record's class and fields changed, and without what is on a GPU."""
    if type(tree) not in (tuple, list):
        return tree
    tag, content = tree[:2]
    if tag == RECORD:
        return tag, *change(content, {k: map_records(v, change) for k, v in tree[2].items()})
    if tag in (LIST, TUPLE):
        return tag, [map_records(item, change) for item in content]
    if tag == DICT:
        return tag, [(map_records(k, change), map_records(v, change)) for k, v in content]
    return (tag, None) if tag == DEVICE else tree


def find_class(label: str) -> type:
    """The class that this process knows by that label, or else one with the same fields.

    It imports nothing but Ranvier's own modules.
    """
    module, name, form, joined = label.split(":")
    fields = joined.split(",") if joined else []
    if is_ours(module):
        with contextlib.suppress(RecordingError):  # its extra is not installed: the fields will do
            if _has_fields(ours := look_up(f"{module}:{name}"), fields):
                return ours  # type: ignore[no-any-return]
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
