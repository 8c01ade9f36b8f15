"""What calcium imaging adds to `ranvier export`: tables, and the ophys module of an NWB file."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ranvier.pipeline import Activity
from ranvier.sinks.calcium.results import columns

from ..export.experiment import Experiment
from ..export.nwb import Metadata
from ..export.tables import Export, Table
from .planes import FILES, Plane, open_planes

_SERIES = {
    "traces": ("Fluorescence", "a.u.", "Each cell's light above its rest, in the movie's units."),
    "dff": ("DfOverF", "ratio", "The change in fluorescence over a running baseline."),
    "spikes": ("Deconvolved", "ratio", "The rise in dF/F that spikes caused in each frame."),
}
_MARKS = {
    "triggered": "Whether the cell fired a trigger.",
    "targeted": "Whether a stimulus was aimed at the cell.",
    "retired": "Whether the cell was later dropped or merged. It stays for its stimuli.",
}
_REGULAR = 1e-6  # seconds


class CalciumExport(Export):
    """Each plane's cells, their signals and the motion."""

    payload, files = Activity, FILES

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self._planes = open_planes(experiment)
        self._with_cells = [plane for plane in self._planes if len(plane.about["ids"])]
        self.nwb_session = "Calcium imaging." if self._with_cells else ""

    def tables(self) -> Iterator[Table]:
        for plane in self._planes:
            yield from _tables(plane, f"{plane.name}/" if plane.name else "")

    def add_to_nwb(self, file: Any, options: Metadata) -> None:
        from pynwb import ophys

        device = file.create_device(name="Microscope", description=options.microscope)
        about = "Analysed live by Ranvier."
        module = file.create_processing_module(name="ophys", description=about)
        module.add([ophys.ImageSegmentation(), ophys.Fluorescence(), ophys.DfOverF()])
        for plane in self._with_cells:
            _add_plane(file, device, plane, options)


def _tables(plane: Plane, folder: str) -> Iterator[Table]:
    about, ids = plane.about, plane.about["ids"]
    when = [(index, f"{at:.6f}") for index, at in zip(plane.numbers, plane.seconds, strict=True)]
    for name in _SERIES:
        rows = (
            (*start, *("" if value != value else f"{value:.9g}" for value in values.tolist()))
            for start, values in zip(when, columns(plane.store, name, ids), strict=True)
        )
        yield f"{folder}{name}.csv", ("frame", "seconds", *(f"cell_{n}" for n in ids)), rows
    first_frames = plane.numbers[about["added_at"]]
    areas = np.diff(about["footprint_indptr"])
    marks = [1 * about[mark] for mark in _MARKS]
    cells = zip(ids, *about["centres"].T, areas, first_frames, *marks, strict=True)
    yield f"{folder}cells.csv", ("cell", "y", "x", "pixels", "first_frame", *_MARKS), cells
    motion = zip(when, *about["shifts"].T, about["confidence"], 1 * about["flagged"], strict=True)
    header = "frame", "seconds", "shift_y", "shift_x", "confidence", "flagged"
    yield f"{folder}frames.csv", header, ((*start, *rest) for start, *rest in motion)


def _add_plane(file: Any, device: Any, plane: Plane, about: Metadata) -> None:
    import pynwb
    from hdmf.backends.hdf5 import H5DataIO
    from hdmf.data_utils import DataChunkIterator

    results, module = plane.about, file.processing["ophys"]
    suffix = f"_{plane.name}" if plane.name else ""
    channel = pynwb.ophys.OpticalChannel(
        name="OpticalChannel", description="The analysed channel.", emission_lambda=about.emission
    )
    imaging_plane = file.create_imaging_plane(
        name=f"ImagingPlane{suffix}",
        description="The analysed plane.",
        optical_channel=channel,
        device=device,
        excitation_lambda=about.excitation,
        imaging_rate=float(plane.fps),
        indicator=about.indicator,
        location=about.location,
    )
    table = module["ImageSegmentation"].create_plane_segmentation(
        name=f"PlaneSegmentation{suffix}",
        description="Footprints in the motion-corrected frames.",
        imaging_plane=imaging_plane,
    )
    table.add_column(name="first_frame", description="The first sample that has the cell.")
    for mark, meaning in _MARKS.items():
        table.add_column(name=mark, description=meaning)
    y, x = np.divmod(results["footprint_indices"], results["image"].shape[1])
    pixels = list(zip(x.tolist(), y.tolist(), results["footprint_data"].tolist(), strict=True))
    ids, bounds = results["ids"], results["footprint_indptr"]
    for row, cell in enumerate(ids.tolist()):
        mask = pixels[bounds[row] : bounds[row + 1]] or [(0, 0, 0.0)]  # NWB needs a pixel
        marks = {mark: bool(results[mark][row]) for mark in _MARKS}
        table.add_roi(id=cell, pixel_mask=mask, first_frame=int(results["added_at"][row]), **marks)

    timing = _timing(plane)
    shifts = pynwb.TimeSeries(
        name=f"MotionCorrection{suffix}",
        description="The correction applied to each frame, as (x, y).",
        data=results["shifts"][:, ::-1],
        unit="pixels",
        **timing,
    )
    module.add(shifts)
    if "timestamps" in timing:
        timing = {"timestamps": shifts}
    for signal, (name, unit, description) in _SERIES.items():
        rows = DataChunkIterator(
            columns(plane.store, signal, ids),
            maxshape=(len(plane.seconds), len(ids)),
            dtype=np.dtype("float32"),
            buffer_size=1024,
        )
        chunk = min(len(plane.seconds), 1024), min(len(ids), 64)
        module["DfOverF" if signal == "dff" else "Fluorescence"].create_roi_response_series(
            name=f"{name}{suffix}",
            description=f"{description} NaN before the cell was found.",
            data=H5DataIO(rows, chunks=chunk, compression="gzip"),
            rois=table.create_roi_table_region("All cells.", region=list(range(len(ids)))),
            unit=unit,
            **timing,
        )
    if not results["image"].size:
        return
    image = pynwb.image.GrayscaleImage(name="resting", data=results["image"].T)
    description = "The view when no cell is active, as x by y."
    module.add(pynwb.base.Images(name=f"Images{suffix}", description=description, images=[image]))


def _timing(plane: Plane) -> dict[str, Any]:
    """A rate only if it gives every frame's time, so that pauses and gaps survive."""
    seconds, counted = plane.seconds, np.arange(len(plane.seconds))
    span = seconds[-1] - seconds[0]
    for rate in (plane.fps, counted[-1] / span) if span > 0 else ():
        if np.abs(seconds[0] + counted / rate - seconds).max() < _REGULAR:
            return {"starting_time": float(seconds[0]), "rate": float(rate)}
    return {"timestamps": seconds}
