"""Point clouds, for the live view."""

from collections import deque

import numpy as np

from ranvier.pipeline import Boxes, Cloud, GraphDescription, Stamp, Tracks

from ..view.panels.base import Drawn, Panel
from ..view.panels.search import after, before, unrefined

_MOST_POINTS = 60_000
_TRACKS_KEPT = 64
_GROUND, _LOOSE, _FIRST_CLUSTER = range(3)
_CLUSTER_COLOURS = 9


class CloudPanel(Panel):
    """A cloud from above, with its clusters' boxes, from the last node that refines it."""

    payload = Cloud
    is_moving = True

    @classmethod
    def outputs(cls, graph: GraphDescription) -> list[str]:
        return unrefined(graph, Cloud)

    def setup(self, graph: GraphDescription) -> None:
        boxes = before(graph, self.output, Boxes)[-1:]
        tracks = after(graph, boxes[0], Tracks)[:1] if boxes else []
        self.follow(tracks or boxes, self.tracks if tracks else self.boxes, every_message=True)
        self.covers |= {*graph.outputs(Cloud), *graph.outputs(Boxes), *graph.outputs(Tracks)}
        self._clouds: deque[Cloud] = deque(maxlen=2)
        self._tracks: deque[tuple[Boxes, np.ndarray]] = deque(maxlen=_TRACKS_KEPT)

    def take(self, _: Stamp, cloud: Cloud) -> None:
        self._clouds.append(cloud)

    def boxes(self, _: Stamp, boxes: Boxes) -> None:
        self._tracks.append((boxes, np.arange(len(boxes.yaws))))

    def tracks(self, _: Stamp, tracks: Tracks) -> None:
        self._tracks.append((tracks.boxes, tracks.ids))

    def draw(self) -> Drawn | None:
        if not self._clouds:
            return None
        known = {boxes.index: (boxes, ids) for boxes, ids in self._tracks}
        cloud = next((c for c in reversed(self._clouds) if c.index in known), self._clouds[-1])
        rows = np.flatnonzero(np.isfinite(cloud.points).all(axis=1))
        caption = f"scan {cloud.index} · {len(rows):,} points"
        # Evenly spaced rows would leave out whole beams of a spinning sensor.
        if len(rows) > _MOST_POINTS:
            rows = rows[np.random.default_rng(0).random(len(rows)) < _MOST_POINTS / len(rows)]
        rows = rows[np.argsort(cloud.points[rows, 2])]
        points = cloud.points[rows]
        colours = np.full(len(rows), _LOOSE, np.uint8)
        boxes, ids = known.get(cloud.index, (None, None))
        if "cluster" in cloud.fields:
            cluster = cloud.fields["cluster"][rows]
            named = cluster[cluster >= 0] if ids is None else ids[cluster[cluster >= 0]]
            colours[cluster >= 0] = _FIRST_CLUSTER + named % _CLUSTER_COLOURS
        if "ground" in cloud.fields:
            colours[cloud.fields["ground"][rows]] = _GROUND
        bounds = np.percentile(points[::8, :2], [1, 99], axis=0) if len(rows) else np.zeros((2, 2))
        drawn = {"kind": "cloud", "points": points[:, :2], "colours": colours, "ids": []}
        if "category" in cloud.fields:
            drawn["categories"] = cloud.fields["category"][rows].astype(np.uint8)
        if boxes is not None and ids is not None:
            caption += f" · {len(ids)} clusters"
            centres = boxes.centres[:, :2] - cloud.origin[:2]
            table = np.column_stack([centres, boxes.sizes[:, :2], boxes.yaws, boxes.counts])
            drawn |= {"ids": ids.tolist(), "boxes": table.astype(np.float32)}
        return drawn | {"caption": caption, "bounds": bounds.tolist()}
