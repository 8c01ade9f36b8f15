"""What the nodes that train a network share."""

import os
import time
from pathlib import Path

from ranvier.pipeline import InputError, Node
from ranvier.pipeline.base.files import require_unused
from ranvier.pipeline.model.node import context_of

from .devices import Device

_SAVE_EVERY = 60.0


class LearnerNode(Node):
    """The base of a node that trains a Torch network, and keeps it in a file of its own.

    A subclass calls `_prepare` in `setup()` and `_save_if_due` after each update. It declares
    `device` and `save` itself, since inherited parameters would come before its own.
    """

    def is_background(self) -> bool:
        return True

    def flush(self) -> None:
        self._save()

    def _prepare(self, device: Device, save: Path | str | None) -> None:
        """Refuse now what would fail only after the training."""
        # Imported here, so that a process which only names such a node never loads Torch.
        from .torch_tools.devices import prepare_to_learn

        self._file = None if save is None else Path(save)
        self._owns_file = False
        if self._file is not None and context_of(self).life:
            self._owns_file = self._file.exists()
        elif self._file is not None:
            folder = self._file.parent
            if self._file.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise InputError(f"{save} cannot be written; name a file in a folder that exists")
            require_unused(self._file)
        prepare_to_learn(device)
        self._saved_at = time.monotonic()

    def _save_if_due(self) -> None:
        if time.monotonic() - self._saved_at > _SAVE_EVERY:
            self._save()

    def _save(self) -> None:
        if self._file is None:
            return
        if not self._owns_file:
            try:
                require_unused(self._file)  # another run may have taken the name meanwhile
            except InputError as error:
                context_of(self).fail_run(error)  # a restart would take that file for its own
                raise
        self._write(self._file)
        self._owns_file, self._saved_at = True, time.monotonic()

    def _write(self, path: Path) -> None:
        raise NotImplementedError
