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
from ranvier.pipeline.base.extras import require_extra
from ranvier.sinks.actuators.log import Command
from ranvier.sinks.calcium.results import columns

from .experiment import Experiment
from .timeline import Plane

_DURATION = r"P(?=[\dT])(\d+(\.\d+)?Y)?(\d+(\.\d+)?M)?(\d+(\.\d+)?W)?(\d+(\.\d+)?D)?(T\d+H)?"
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
        why = "".join(f" {text}" for text in experiment.losses)
        raise InputError(f"there are no cells, so there is nothing to put into an NWB file.{why}")
    subject = pynwb.file.Subject(
        subject_id=about.subject, species=about.species, sex=about.sex, age=about.age
    )
    if not (started := about.started() or experiment.started):
        started = min(plane.store.started for plane in planes)
        experiment.losses.add(
            "Nothing gives the first frame's date, so the NWB session starts when the "
            "run was set up. --start gives the right one."
        )
    file = pynwb.NWBFile(
        session_description=about.description,
        identifier=str(uuid.uuid4()),
        session_start_time=started,
        notes=_text("\n".join([*experiment.losses, *map(str, experiment.notices)])) or None,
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
        _add_commands(file, actuator, [*experiment.place(commands)])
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
    for rate in (plane.store.fps, counted[-1] / span) if span > 0 else ():
        if np.abs(seconds[0] + counted / rate - seconds).max() < _REGULAR:
            return {"starting_time": float(seconds[0]), "rate": float(rate)}
    return {"timestamps": seconds}


def _add_commands(file: Any, actuator: str, commands: list[tuple[float, Command]]) -> None:
    """Each command that reached the device or may have, until the next one or the safe state."""
    spans, stop = [], math.nan
    has_lengths = any(command.result == "safe" for _, command in commands)
    for start, command in reversed(commands):
        if command.result in ("sent", "failed"):
            spans.append((start, stop if has_lengths else command.time, command))
        if command.result in ("sent", "safe"):
            stop = command.time
    if spans:
        table = file.create_time_intervals(name=actuator, description="When this output was on.")
        table.add_column(name="command", description="The command, as it was logged.")
        table.add_column(name="confirmed", description="False if it may or may not have fired.")
        for start, stop, command in reversed(spans):
            table.add_row(
                start_time=start,
                stop_time=start + stop - command.time,
                command=_text(command.command),
                confirmed=command.result == "sent",
            )


def _text(text: str) -> str:
    """HDF5 holds neither a NUL nor half of a surrogate pair."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
