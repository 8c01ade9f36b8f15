"""Files that lie beside a movie and are not it, and movies in formats that are not read."""

import os
import re
from pathlib import Path

from ranvier.pipeline import InputError

from .names import stem_of
from .tiff import count_pages

_VENDOR_PREVIEW = re.compile(r"^Chan[A-D]_Preview$|Cycle\d+_Ch\d+Source$", re.IGNORECASE)
_PREVIEW = re.compile(
    r"(?<![a-z])(?:(?:preview|thumb|thumbnail)(?![a-z])|(?:ref|reference|overview|snapshot)$)"
)
_EXPORT = "export it as TIFF or HDF5"
_UNREAD = {
    r"Image_\w+\.raw": ("ThorImage raw data", "have ThorImage save or convert it as TIFF"),
    r".*_RAWDATA_\d+": ("PrairieView raw data", "convert it with the Image-Block Ripping Utility"),
    r".*\.sbx": ("a Scanbox movie", _EXPORT),
    r".*\.isxd": ("an Inscopix movie", _EXPORT),
    r".*\.nd2": ("a Nikon ND2 file", _EXPORT),
    r".*\.czi": ("a Zeiss CZI file", _EXPORT),
    r".*\.lif": ("a Leica LIF file", _EXPORT),
    r".*\.oi[rbf]": ("an Olympus file", _EXPORT),
    r".*\.(avi|mkv|mp4|mov)": ("a video", _EXPORT),
}
_ARRAY = re.compile(r".*\.(h5|hdf5|nwb)", re.IGNORECASE)
_MOST_STILLS = 4


def is_vendor_preview(path: Path) -> bool:
    """ThorImage and PrairieView save these with every acquisition."""
    return _VENDOR_PREVIEW.search(stem_of(path)) is not None


def names_preview(name: str) -> bool:
    return _PREVIEW.search(name.casefold()) is not None


def is_preview(path: Path) -> bool:
    """A movie may have such a name too, but it has more than one page."""
    return is_vendor_preview(path) or (names_preview(stem_of(path)) and count_pages(path, 2) < 2)


def left_out(files: list[Path], why: str) -> str:
    more = f" and {len(files) - 5} more" if len(files) > 5 else ""
    return f"Left out, as {why}: {', '.join(path.name for path in files[:5])}{more}."


def refuse_unread_file(path: Path, head: bytes) -> None:
    """For a file that begins with these bytes, and is neither HDF5 nor NumPy's."""
    if head.startswith(b"MATLAB 5.0 MAT-file"):
        raise InputError(
            f"{path} is a MATLAB file of version 7 or earlier, which is not read; save it again "
            "with save(..., '-v7.3')"
        )
    if path.suffix.lower() == ".xml" and b"<ThorImageExperiment" in head:
        refuse_unread_folder(path.parent, [])
        raise InputError(f"{path} is ThorImage's description; name the folder of its TIFFs")
    _refuse_by_name(path)


def refuse_unread_folder(folder: Path, tiffs: list[Path]) -> None:
    """A few stills beside a movie of another format are its mean or its reference, not it."""
    if len(tiffs) > _MOST_STILLS or any(count_pages(path, 2) > 1 for path in tiffs):
        return
    for name in sorted(name for name in os.listdir(folder) if not name.startswith(".")):
        _refuse_by_name(folder / name)
        if _ARRAY.fullmatch(name):
            raise InputError(f"{folder} holds no movie of TIFFs; to read {name}, name that file")


def refuse_thorimage_raw(folder: Path) -> None:
    for path in folder.glob("Image_*.raw"):
        _refuse_by_name(path)


def _refuse_by_name(path: Path) -> None:
    for form, (kind, remedy) in _UNREAD.items():
        if re.fullmatch(form, path.name, re.IGNORECASE):
            raise InputError(f"{path} is {kind}, which is not read; {remedy}")
