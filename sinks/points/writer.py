"""The node that writes each scan's points, labels, boxes and tracks."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from ranvier.pipeline import Cloud, Input, InputError, Tracks, on, resources_of
from ranvier.pipeline.base.files import atomic_write, require_unused

from ..writer import Writer

FORMAT_VERSION = 1
INDEX = "scans.jsonl"


class CloudResults(Writer):
    """Writes `folder/NAME.npz` for each cloud, and then a line about it in `folder/scans.jsonl`.

    `fields` names the cloud's fields to keep. It overwrites no file.
    """

    folder: str | os.PathLike[str]
    fields: tuple[str, ...] = ("ground", "cluster")
    clouds = Input[Cloud]()
    tracks = Input[Tracks]()

    def products(self) -> list[Path]:
        return [Path(self.folder, INDEX)]

    def open_files(self) -> None:
        Path(self.folder).mkdir(parents=True, exist_ok=True)
        (index,) = self.products()
        self._index = resources_of(self).enter_context(index.open("x", encoding="utf-8"))

    @on(clouds, tracks)
    def write(self, cloud: Cloud, tracks: Tracks) -> None:
        if missing := [name for name in self.fields if name not in cloud.fields]:
            raise InputError(f"the cloud has no field {missing[0]}, only {list(cloud.fields)}")
        path = Path(self.folder, f"{Path(cloud.name).name or format(cloud.index, '06')}.npz")
        require_unused(path)
        arrays: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "points": cloud.points,
            "origin": cloud.origin,
            "box_centres": tracks.boxes.centres,
            "box_sizes": tracks.boxes.sizes,
            "box_yaws": tracks.boxes.yaws,
            "track_ids": tracks.ids,
            "velocities": tracks.velocities,
        }
        for name in self.fields:
            if name in arrays:
                raise InputError(f"the field {name} would replace the results' own; rename it")
            arrays[name] = cloud.fields[name]
        with atomic_write(path, sync=False) as file:
            np.savez(file, **arrays)
        line = {
            "file": path.name,
            "index": cloud.index,
            "time": cloud.time,
            "points": len(cloud),
            "clusters": len(tracks.ids),
            "new_tracks": int((tracks.sightings == 1).sum()),
        }
        print(json.dumps(line), file=self._index, flush=True)
