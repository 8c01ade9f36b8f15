"""Segmented frames, for the live view."""

import numpy as np

from ranvier.pipeline import Frame, GraphDescription, Segmentation

from ..view.panels.base import Drawn, Panel
from ..view.panels.pictures import encode
from ..view.panels.search import before, unrefined

_MOST_NUMBERED = 300


class SegmentsPanel(Panel):
    """The frame with its labels and ids, from the last node that refines them."""

    payload = Segmentation
    is_moving = True

    @classmethod
    def outputs(cls, graph: GraphDescription) -> list[str]:
        return unrefined(graph, Segmentation)

    def setup(self, graph: GraphDescription) -> None:
        self.covers |= {*graph.outputs(Segmentation), *before(graph, self.output, Frame)}

    def draw(self) -> Drawn:
        frame, labels = self.latest.frame, self.latest.labels
        picture = encode(frame.pixels)
        shown = labels[:: picture["step"], :: picture["step"]]
        y, x = np.nonzero(shown)
        ids, rows, areas = np.unique(shown[y, x], return_inverse=True, return_counts=True)
        centres = np.stack([np.bincount(rows, y), np.bincount(rows, x)], axis=1) / areas[:, None]
        count = len(ids) if picture["step"] == 1 else len(np.unique(labels[labels > 0]))
        return {
            "kind": "segments",
            "caption": f"frame {frame.index} · {count} objects",
            "picture": picture,
            "labels": shown.astype(np.int32),
            "ids": ids.tolist() if len(ids) <= _MOST_NUMBERED else [],
            "centres": centres.astype(np.float32),
        }
