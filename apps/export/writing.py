"""What `ranvier export` does."""

import tempfile
from pathlib import Path

from ranvier.pipeline import InputError

from .experiment import Clock, open_experiment
from .nwb import Metadata, write_nwb
from .tables import write_tables

NWB_NAME = "session.nwb"


def export(folder: Path, out: Path, clock: Clock | None, metadata: Metadata | None) -> list[str]:
    """Write everything or nothing to `out`, and return the files' names."""
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is there already; choose another folder with --out")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".exporting-", dir=out.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        experiment = open_experiment(folder, clock, Path(scratch, "stores"))
        write_tables(experiment, draft)
        if metadata:
            write_nwb(experiment, metadata, draft / NWB_NAME)
        out.mkdir(exist_ok=True)
        for path in list(draft.iterdir()):
            path.rename(out / path.name)
    return sorted(path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file())
