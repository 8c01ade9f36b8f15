"""The life cycle that every writer of result files shares."""

from pathlib import Path

from ranvier.pipeline import Node, resources_of
from ranvier.pipeline.base.files import require_unused
from ranvier.pipeline.model.node import context_of


class Writer(Node):
    """The base of nodes that write results, which replace no file and are whole after any stop.

    A subclass defines `products`, may define `open_files` and `complete`, and writes in its
    handlers. It does not start if a product is there already. One that defines `snapshot()` takes
    over its own files after a restart. A stop waits for it, even if it `is_external()`.
    """

    def products(self) -> list[Path]:
        """The files and folders that it makes, as far as its parameters tell."""
        raise NotImplementedError(f"{type(self).__name__} must define products()")

    def open_files(self) -> None:
        """Make ready to write. Hold what must be closed with `resources_of(self)`."""

    def complete(self) -> None:
        """Write what had to wait for the end. Runs once in each life, however that ends."""

    def is_external(self) -> bool:
        return False

    def is_background(self) -> bool:
        return self.is_external()  # or a stop would take it for a device, and not wait

    def setup(self) -> None:
        if isinstance(products := self.products(), str | Path):
            raise TypeError(f"{type(self).__name__}.products() must return a list of paths")
        if not context_of(self).life or type(self).snapshot is Node.snapshot:
            require_unused(*products)
        self._has_flushed = False
        self.open_files()
        resources_of(self).callback(lambda: None if self._has_flushed else self.complete())

    def flush(self) -> None:
        self._has_flushed = True
        self.complete()
