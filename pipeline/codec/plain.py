"""A node's parameters as JSON. What JSON lacks is an object with a "$" key that names its kind."""

import base64
import dataclasses
import enum
import math
import os
import reprlib
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ..base.errors import RecordingError
from .parcel import describe_dtype, read_dtype
from .type_names import is_ours, look_up, name_of

_LARGEST = 16 << 20


def to_plain(value: Any, room: int = _LARGEST) -> Any:
    """Whatever is larger than about `room` bytes, or no data, is kept as a description only."""
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if math.isfinite(value) else {"$": "float", "value": str(value)}
    if isinstance(value, enum.Enum):
        return {"$": "name", "value": f"{name_of(kind)}.{value.name}"}
    if isinstance(value, os.PathLike):
        return {"$": "path", "value": os.fspath(value)}
    if kind is bytes and len(value) <= room:
        return {"$": "bytes", "value": base64.b64encode(value).decode()}
    if isinstance(value, np.ndarray | np.generic):
        if value.nbytes <= room and not value.dtype.hasobject:
            return {
                "$": "array" if isinstance(value, np.ndarray) else "scalar",
                "dtype": describe_dtype(value.dtype),
                "shape": value.shape,
                "value": base64.b64encode(value.tobytes()).decode(),
            }
        return {"$": "other", "value": f"array of {value.dtype}, shape {value.shape}"}
    if kind in (list, tuple, set, frozenset, dict) and len(value) <= room // 8:
        share = room // max(len(value), 1)
        if kind is dict:
            items = [[to_plain(key, share), to_plain(item, share)] for key, item in value.items()]
        else:
            items = [to_plain(item, share) for item in value]
        return items if kind is list else {"$": kind.__name__, "value": items}
    if dataclasses.is_dataclass(kind) or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        names = getattr(kind, "_fields", None) or [f.name for f in dataclasses.fields(kind)]
        fields = {name: to_plain(getattr(value, name), room) for name in names}
        return {"$": "record", "class": name_of(kind), "value": fields}
    if _is_known_by_name(value):
        return {"$": "name", "value": name_of(value)}
    return {"$": "other", "value": reprlib.repr(value)}


def _is_known_by_name(value: Any) -> bool:
    found: Any = sys.modules.get(getattr(value, "__module__", None) or "")
    for part in getattr(value, "__qualname__", "<").split("."):
        found = getattr(found, part, None)
    return found is value


def from_plain(plain: Any, may_import: bool = False) -> Any:
    """Raises RecordingError for what was only described, or cannot be imported."""
    if isinstance(plain, list):
        return [from_plain(item, may_import) for item in plain]
    if not isinstance(plain, dict):
        return plain
    kind, value = plain["$"], plain["value"]
    if kind in ("array", "scalar"):
        array = np.ndarray(plain["shape"], read_dtype(plain["dtype"]), base64.b64decode(value))
        return array.copy() if kind == "array" else array[()]
    if kind == "record":
        fields = {name: from_plain(item, may_import) for name, item in value.items()}
        return _record(look_up(plain["class"], may_import), fields)
    if kind == "name":
        return look_up(value, may_import)
    if kind not in _MAKERS:
        raise RecordingError(f"{value} is not data, so it was not recorded")
    return _MAKERS[kind](from_plain(value, may_import))


def _record(kind: Any, fields: dict[str, Any]) -> Any:
    if issubclass(kind, tuple):
        return tuple.__new__(kind, fields.values())
    record = object.__new__(kind)
    for name, item in fields.items():
        object.__setattr__(record, name, item)
    return record


_MAKERS: dict[str, Any] = {
    "float": float,
    "path": Path,
    "bytes": base64.b64decode,
    **{kind.__name__: kind for kind in (tuple, set, frozenset, dict)},
}


def is_plain_data(plain: Any) -> bool:
    """Whether a stored value is free of functions and of users' objects. It is not rebuilt."""
    if isinstance(plain, list):
        return all(map(is_plain_data, plain))
    if not isinstance(plain, dict):
        return True
    kind, value = plain["$"], plain["value"]
    if kind == "record":
        return is_ours(plain["class"]) and is_plain_data([*value.values()])
    if kind == "other":  # one that was too large to record is still data
        return str(value).startswith("array of ") and not value.startswith("array of object")
    return kind != "name" and is_plain_data(value)
