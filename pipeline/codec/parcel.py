"""Taking a value apart into a tree of plain data and its arrays, and building it again.

Every edge goes through this, so a graph that runs in one process runs in many, and no two
receivers share anything that can be changed.
"""

import dataclasses
import functools
import itertools
import math
import mmap
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from ..base.errors import PayloadError

Array = NDArray[Any]
ARRAY, RECORD, LIST, TUPLE, DICT, NUMPY_SCALAR, TENSOR, BIG_INT, COMPLEX, DEVICE = range(10)
_PLAIN = frozenset({type(None), bool, float, str, bytes})

_BRANCHES = frozenset({tuple, list})
_OVERHEAD = 200  # bytes of a stamp, or of an array's header
_view: Any = np.ndarray.view
_set_field = object.__setattr__

_record_ids: dict[type, tuple[int, tuple[str, ...]]] = {}
_next_record_id = itertools.count()
RECORD_CLASSES: dict[int, type] = {}
"""The dataclasses and named tuples that this process has sent, by their number in trees."""


class ReadOnlyMemory(mmap.mmap):
    """Shared memory that its writer leaves alone for as long as an array refers to it."""


class _HandedOver:
    """The base of an array whose owner has promised not to write to it again."""

    def __init__(self, array: Array) -> None:
        self._array, layout = array, array.__array_interface__
        self.__array_interface__ = layout | {"data": (layout["data"][0], True)}


_UNCHANGING = bytes, ReadOnlyMemory, _HandedOver


def hand_over(array: Array) -> Array:
    """A read-only view that `send` need not copy. Nothing may write to `array` afterwards."""
    return np.asarray(_HandedOver(array))


class Blank:
    """The memory behind an `Output.buffer`. Its node may write to it until it is sealed."""

    def __init__(self, memory: Array, slot: Any = None) -> None:
        self.is_sealed = False
        self.slot = slot
        """Its place in an edge's shared memory, if it has one."""
        self._memory = memory
        self.__array_interface__ = memory.__array_interface__

    def as_array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        # Every view of this array has the same base, whose references therefore count them.
        return np.ndarray(shape, dtype, np.asarray(self))


def buffer_size(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    if dtype.hasobject:
        raise PayloadError(f"cannot send an array of dtype {dtype}; use numbers or a list")
    if min(shape, default=0) < 0:
        raise PayloadError(f"a buffer cannot have the shape {shape}")
    return math.prod(shape) * dtype.itemsize


def _views_of_base(array: Array) -> int:
    return sys.getrefcount(array.base)


_ONE_VIEW = _views_of_base(np.zeros(1)[...])


@dataclasses.dataclass(slots=True)
class Parcel:
    """A value taken apart. Its arrays are still the sender's until it is `frozen`."""

    tree: Any
    arrays: list[Array]
    records: set[int]
    on_device: bool = False
    is_frozen: bool = False
    serial: int = -1
    """Tells the messages of one output apart. A feedback edge's initial value has -1."""
    in_slot: tuple[int, Any] | None = None
    """Which array was written straight into an edge's shared memory, and its place there."""

    def seal(self) -> None:
        """Make its buffers read-only, and so spare them a copy, unless a view could change them."""
        for number, array in enumerate(self.arrays):
            blank: Any = getattr(array.base, "base", None)
            if type(blank) is Blank and not blank.is_sealed and _views_of_base(array) == _ONE_VIEW:
                owner: Any = array.base
                array.flags.writeable = owner.flags.writeable = False
                blank.is_sealed = True
                if blank.slot and array.nbytes == owner.nbytes and array.flags.c_contiguous:
                    self.in_slot = number, blank.slot

    def frozen(self) -> "Parcel":
        if not self.is_frozen:
            self.arrays = [*map(freeze, self.arrays)]
            self.is_frozen = True
        return self

    def unpack(self) -> Any:
        # Views of its own for each receiver, since an array's shape and dtype can be assigned.
        return rebuild(self.tree, [*map(_view, self.arrays)], RECORD_CLASSES)

    def footprint(self) -> int:
        """About how many bytes the message takes in memory."""
        return _OVERHEAD + _size_of(self.tree) + sum(_OVERHEAD + a.nbytes for a in self.arrays)

    def discard(self) -> None:
        """A parcel in this process holds nothing that must be given back."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Its tree numbers classes as this process does, so another must take it apart afresh.
        return repack, (self.unpack(), self.serial)


def _size_of(tree: Any) -> int:
    items = tree.values() if type(tree) is dict else tree if type(tree) in _BRANCHES else ()
    return sys.getsizeof(tree) + sum(map(_size_of, items))


def repack(value: object, serial: int) -> Parcel:
    parcel = pack(value).frozen()
    parcel.serial = serial
    return parcel


def pack(value: object) -> Parcel:
    """Raises PayloadError, naming the part of `value` that cannot travel."""
    parcel = Parcel(None, [], set())
    parcel.tree = _flatten(value, parcel)
    return parcel


def freeze(array: Array) -> Array:
    """An equal array that nobody can change: a copy, unless it already is such an array."""
    owner: object = array.base
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if owner is not None:
        if type(owner) is memoryview:
            owner = owner.obj
        is_fixed = owner.is_sealed if type(owner) is Blank else isinstance(owner, _UNCHANGING)
        if is_fixed and array.flags.c_contiguous:
            return array
    return np.ndarray(array.shape, array.dtype, array.tobytes())


@functools.lru_cache(maxsize=256)
def describe_dtype(dtype: np.dtype[Any]) -> Any:
    return dtype.str if dtype.names is None else pack(dtype_to_descr(dtype)).tree


_dtype_named = functools.lru_cache(maxsize=256)(np.dtype)


def read_dtype(description: Any) -> Any:
    if isinstance(description, str):
        return _dtype_named(description)
    return descr_to_dtype(rebuild(description, [], {}))


def _flatten(value: Any, parcel: Parcel) -> Any:
    # Plain loops, and no call for a plain item: a message finds the processor's caches cold.
    kind = type(value)
    if kind is np.ndarray:
        return (ARRAY, _keep(value, parcel))
    if kind in _PLAIN:
        return value
    if kind is int:
        return value if -(2**63) <= value < 2**63 else (BIG_INT, hex(value))
    if kind in _BRANCHES:
        items = []
        for item in value:
            items.append(item if type(item) in _PLAIN else _flatten(item, parcel))
        return (LIST if kind is list else TUPLE, items)
    if kind in _record_ids:
        number, names = _record_ids[kind]
        parcel.records.add(number)
        fields = {}
        for name in names:
            item = getattr(value, name)
            fields[name] = item if type(item) in _PLAIN else _flatten(item, parcel)
        return (RECORD, number, fields)
    if isinstance(value, dict):
        return (DICT, [(_flatten(k, parcel), _flatten(v, parcel)) for k, v in value.items()])
    return _flatten_rare(value, parcel)


def _flatten_rare(value: Any, parcel: Parcel) -> Any:
    kind = type(value)
    if kind is np.memmap:
        return (ARRAY, _keep(np.asarray(value), parcel))
    if isinstance(value, np.generic):
        return (NUMPY_SCALAR, _keep(np.asarray(value), parcel))
    if kind is complex:
        return (COMPLEX, value.real, value.imag)
    if dataclasses.is_dataclass(kind):
        return _flatten(_register(value, [f.name for f in dataclasses.fields(value)]), parcel)
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return _flatten(_register(value, kind._fields), parcel)
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor) and value.device.type == "cpu":
        raw = value.detach().contiguous().reshape(-1).view(torch.uint8).numpy()
        return (TENSOR, _keep(raw, parcel), str(value.dtype).split(".")[1], tuple(value.shape))
    if getattr(value, "is_cuda", False) is True or hasattr(value, "__cuda_array_interface__"):
        parcel.on_device = True
        return (DEVICE, value)
    raise PayloadError(
        f"cannot send a {kind.__name__}: a message holds arrays, CPU tensors, scalars, strings and "
        "bytes, or lists, tuples, dicts and dataclasses of these"
    )


def _register(value: object, names: Sequence[str]) -> object:
    number = next(_next_record_id)
    RECORD_CLASSES[number] = type(value)
    _record_ids[type(value)] = number, tuple(names)
    return value


def _keep(array: Array, parcel: Parcel) -> int:
    if array.dtype.hasobject:
        raise PayloadError(f"cannot send an array of dtype {array.dtype}; use numbers or a list")
    parcel.arrays.append(array)
    return len(parcel.arrays) - 1


def rebuild(tree: Any, arrays: Sequence[Array], classes: Mapping[int, type]) -> Any:
    if type(tree) not in _BRANCHES:
        return tree
    tag, content = tree[0], tree[1]
    if tag == ARRAY:
        return arrays[content]
    if tag == RECORD:
        kind: Any = classes[content]
        fields = tree[2].copy()
        for name, item in tree[2].items():
            if type(item) in _BRANCHES:
                fields[name] = rebuild(item, arrays, classes)
        if issubclass(kind, tuple):
            return tuple.__new__(kind, fields.values())
        record = object.__new__(kind)  # __init__ and __post_init__ have already had their say
        for name, item in fields.items():
            _set_field(record, name, item)
        return record
    if tag in (LIST, TUPLE):
        items = []
        for item in content:
            items.append(rebuild(item, arrays, classes) if type(item) in _BRANCHES else item)
        return items if tag == LIST else tuple(items)
    if tag == DICT:
        return {rebuild(k, arrays, classes): rebuild(v, arrays, classes) for k, v in content}
    if tag == NUMPY_SCALAR:
        return arrays[content][()]
    if tag == TENSOR:
        import torch

        # Tensors cannot be read-only, so each receiver gets its own.
        tensor = torch.empty(tree[3], dtype=getattr(torch, tree[2]))
        tensor.reshape(-1).view(torch.uint8).numpy()[:] = arrays[content]
        return tensor
    if tag == BIG_INT:
        return int(content, 16)
    return complex(content, tree[2]) if tag == COMPLEX else content
