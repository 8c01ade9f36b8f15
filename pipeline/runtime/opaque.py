"""Passing a value through the launching process unopened."""

import pickle
from typing import Generic, TypeVar

T = TypeVar("T")


class Opaque(Generic[T]):
    """A value that the launching process only keeps, and so need not spend a core unpickling.

    An engine that sends one to another process tells `copyreg` how to fill in `pickled`.
    """

    def __init__(self, value: T, pickled: bytes = b"") -> None:
        self.value, self.pickled = value, pickled

    def open(self) -> T:
        value: T = pickle.loads(self.pickled) if self.pickled else self.value
        return value
