import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ..options import positive

_NEEDED = "subject", "species", "sex", "age"


def _nwb(text: str, **options: Any) -> Any:
    return typer.Option(help=f"NWB: {text}", **options)


def command(
    context: typer.Context,
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A results folder, or a recording.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder.  [default: DIR/export]")
    ] = None,
    clock: Annotated[
        Literal["frames", "arrival"] | None,
        typer.Option(
            help="Time by frame number over fps, or by when each frame came.  [default: the "
            "frames' own times; without them, arrival for a live source]"
        ),
    ] = None,
    subject: Annotated[str | None, _nwb("the animal's id.")] = None,
    species: Annotated[str | None, _nwb("such as 'Mus musculus'.")] = None,
    sex: Annotated[str | None, _nwb("M, F, O (other) or U (unknown).")] = None,
    age: Annotated[str | None, _nwb("such as P90D, for 90 days.")] = None,
    indicator: Annotated[str | None, _nwb("such as GCaMP6f.")] = None,
    location: Annotated[str | None, _nwb("the brain area, such as VISp.")] = None,
    microscope: Annotated[str | None, _nwb("a few words about it.")] = None,
    excitation: Annotated[float | None, _nwb("the wavelength in nm.", callback=positive)] = None,
    emission: Annotated[float | None, _nwb("the wavelength in nm.", callback=positive)] = None,
    description: Annotated[str | None, _nwb("a sentence about the session.")] = None,
    start: Annotated[
        str | None, _nwb("the first frame's date, as 2025-03-14T09:30.  [default: when it came]")
    ] = None,
) -> None:
    """Write a run's results as CSV and, given --subject, --species, --sex and --age, as NWB."""
    from ranvier.pipeline import InputError

    from ..export.nwb import Metadata
    from ..export.writing import export

    options = {field.name: context.params[field.name] for field in dataclasses.fields(Metadata)}
    given = {name: value for name, value in options.items() if value is not None}
    missing = ", ".join(f"--{name}" for name in _NEEDED if name not in given)
    if given and missing:
        raise InputError(f"an NWB file also needs {missing}")
    out = out or folder / "export"
    names = export(folder, out, clock, Metadata(**given) if given else None)
    typer.echo(f"Wrote to {out}: {', '.join(names)}")
    if not given:
        typer.echo(f"For an NWB file too, give {missing} and another --out.")
