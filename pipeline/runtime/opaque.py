"""Passing a value through the launching process unopened."""

import pickle
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Opaque(Generic[T]):
    """A value that the launching process only keeps, and so need not spend a core unpickling."""

    def __init__(self, value: T, pickled: bytes = b"") -> None:
        self._value, self._pickled = value, pickled

    def open(self) -> T:
        value: T = pickle.loads(self._pickled) if self._pickled else self._value
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        from ray import cloudpickle

        return Opaque, (None, self._pickled or cloudpickle.dumps(self._value))
