"""The node that writes calcium results as they come."""

import os
from pathlib import Path

from ranvier.pipeline import Activity, Cells, Input, InputError, Node, on
from ranvier.pipeline.parameters import require_positive

from .results import RESULTS, STORE, write_results
from .store import StoreWriter


class CalciumResults(Node):
    """Appends every frame to `folder/store`, and at the end writes `folder/results.npz`.

    It refuses a folder that holds either already.
    """

    folder: str | os.PathLike[str]
    fps: float
    activity = Input[Activity]()
    cells = Input[Cells]()

    def __post_init__(self) -> None:
        require_positive(fps=self.fps)

    def is_external(self) -> bool:
        return False

    def is_background(self) -> bool:
        return True

    def setup(self) -> None:
        if Path(self.folder, RESULTS).exists():
            raise InputError(f"{self.folder} holds an earlier {RESULTS}; choose another folder")
        self._store = StoreWriter(Path(self.folder, STORE), float(self.fps))

    @on(activity)
    def append(self, activity: Activity) -> None:
        self._store.append(activity, self.stamp.time)

    @on(cells)
    def replace(self, cells: Cells) -> None:
        self._store.replace_cells(cells)

    def flush(self) -> None:
        write_results(Path(self.folder))

    def teardown(self) -> None:
        if hasattr(self, "_store"):
            self._store.close()
