"""An NWB file of the cells, their signals, the motion and the commands."""

import datetime
import importlib.metadata
import math
import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ranvier.pipeline import InputError
from ranvier.pipeline.extras import require_extra
from ranvier.sinks.calcium.results import columns

from .experiment import Command, Experiment, Plane

_DURATION = r"P(?=[\dT])(\d+(\.\d+)?Y)?(\d+(\.\d+)?M)?(\d+(\.\d+)?W)?(\d+(\.\d+)?D)?(T\d+H)?"
_SERIES = {
    "traces": ("Fluorescence", "a.u.", "Each cell's light above its rest, in the movie's units."),
    "dff": ("DfOverF", "ratio", "The change in fluorescence over a running baseline."),
    "spikes": ("Deconvolved", "ratio", "The rise in dF/F that spikes caused in each frame."),
}


@dataclass(frozen=True)
class Metadata:
    """What only the experimenter knows. The fields are named after the options."""

    subject: str
    species: str
    sex: str
    age: str
    indicator: str = "unknown"
    location: str = "unknown"
    microscope: str = "unknown"
    excitation: float = math.nan
    emission: float = math.nan
    description: str = "Calcium imaging."
    start: str | None = None

    def __post_init__(self) -> None:
        require_extra("nwb", "pynwb")
        if not self.subject.strip() or "/" in self.subject:
            raise InputError("--subject needs an id without slashes")
        if not re.fullmatch(r"[A-Z][a-z]* [a-z]+", self.species):
            raise InputError(f"--species is a Latin name like 'Mus musculus', not {self.species!r}")
        sexes = ("XO", "XX") if self.species == "Caenorhabditis elegans" else ("M", "F", "O", "U")
        if self.sex not in sexes:
            raise InputError(f"--sex is one of {', '.join(sexes)}, not {self.sex!r}")
        if not re.fullmatch(f"{_DURATION}(/({_DURATION})?)?", self.age):
            raise InputError(f"--age is an ISO 8601 duration like P90D or P12W, not {self.age!r}")
        self.started()

    def started(self) -> datetime.datetime | None:
        if self.start is None:
            return None
        try:
            started = datetime.datetime.fromisoformat(self.start).astimezone()
        except ValueError:
            raise InputError(f"--start is like 2025-03-14T09:30, not {self.start!r}") from None
        if started > datetime.datetime.now().astimezone():
            raise InputError(f"--start {self.start} lies in the future")
        return started


def write_nwb(experiment: Experiment, about: Metadata, path: Path) -> None:
    import pynwb

    planes = [plane for plane in experiment.planes if len(plane.about["ids"])]
    if not planes:
        raise InputError("the run found no cells, so there is nothing to put into an NWB file")
    subject = pynwb.file.Subject(
        subject_id=about.subject, species=about.species, sex=about.sex, age=about.age
    )
    file = pynwb.NWBFile(
        session_description=about.description,
        identifier=str(uuid.uuid4()),
        session_start_time=about.started() or experiment.started,
        subject=subject,
        was_generated_by=[["ranvier", importlib.metadata.version("ranvier")]],
    )
    device = file.create_device(name="Microscope", description=about.microscope)
    module = file.create_processing_module(name="ophys", description="Analysed live by Ranvier.")
    module.add(pynwb.ophys.ImageSegmentation())
    module.add(pynwb.ophys.Fluorescence())
    module.add(pynwb.ophys.DfOverF())
    for plane in planes:
        _add_plane(file, device, plane, about)
    for actuator, commands in experiment.commands.items():
        _add_commands(file, actuator, commands, planes[0])
    with pynwb.NWBHDF5IO(path, "x") as writer:
        writer.write(file)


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
        imaging_rate=float(plane.store.fps),
        indicator=about.indicator,
        location=about.location,
    )
    table = module["ImageSegmentation"].create_plane_segmentation(
        name=f"PlaneSegmentation{suffix}",
        description="Footprints in the motion-corrected frames.",
        imaging_plane=imaging_plane,
    )
    table.add_column(name="first_frame", description="The first sample that has the cell.")
    y, x = np.divmod(results["footprint_indices"], results["image"].shape[1])
    pixels = list(zip(x.tolist(), y.tolist(), results["footprint_data"].tolist(), strict=True))
    ids, bounds = results["ids"], results["footprint_indptr"]
    for row, cell in enumerate(ids.tolist()):
        mask = pixels[bounds[row] : bounds[row + 1]]
        table.add_roi(id=cell, pixel_mask=mask, first_frame=int(results["added_at"][row]))

    steps = np.diff(plane.seconds)
    timing: dict[str, Any] = {"timestamps": plane.seconds}
    if len(steps) and np.ptp(steps) < 1e-9:
        timing = {"starting_time": float(plane.seconds[0]), "rate": float(plane.store.fps)}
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
    image = pynwb.image.GrayscaleImage(name="resting", data=results["image"].T)
    description = "The view when no cell is active, as x by y."
    module.add(pynwb.base.Images(name=f"Images{suffix}", description=description, images=[image]))


def _add_commands(file: Any, actuator: str, commands: list[Command], plane: Plane) -> None:
    """Each command that reached the device, until the next one or the safe state."""
    changes = [command for command in commands if command.result in ("sent", "safe")]
    ends = [command.time for command in changes[1:]] + [math.nan]
    spans = [pair for pair in zip(changes, ends, strict=False) if pair[0].result == "sent"]
    if spans:
        table = file.create_time_intervals(name=actuator, description="When this output was on.")
        table.add_column(name="command", description="The command, as it was logged.")
        for command, end in spans:
            start = plane.on_own_clock(command.time)
            stop = start + end - command.time
            table.add_row(start_time=start, stop_time=stop, command=command.command)
