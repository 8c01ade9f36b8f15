"""Files that hold one cloud each: KITTI .bin, PCD and LAS or LAZ.

The readers raise ValueError with the cause, and their caller names the file.
"""

import io
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import Cloud, notice
from ranvier.pipeline.base.extras import require_extra

MAX_POINTS = 50_000_000
_LAS_FIELDS = "intensity", "classification", "return_number", "number_of_returns"
_MOST_HEADER_LINES = 1000


def from_columns(columns: dict[str, NDArray[Any]]) -> Cloud:
    """The columns x, y and z become the points, and the others fields in native byte order."""
    if not {"x", "y", "z"} <= columns.keys():
        raise ValueError(f"it needs the fields x, y and z, but has {', '.join(columns) or 'none'}")
    fields = {
        name: values.astype(values.dtype.newbyteorder("=")) for name, values in columns.items()
    }
    return Cloud.from_xyz(np.column_stack([fields.pop(axis) for axis in "xyz"]), fields)


def note_left_out(fields: list[str]) -> None:
    if named := [name for name in fields if name.strip("_")]:  # or it is padding
        notice(f"Fields that do not hold one number a point are left out: {', '.join(named)}.")


def _check_count(count: int) -> None:
    if count > MAX_POINTS:
        raise ValueError(f"it has {count} points, and the limit is {MAX_POINTS}; cut it into tiles")


def _check_whole(found: int, stated: int) -> None:
    if found != stated:
        fault = "cut short" if found < stated else "too long"
        raise ValueError(f"it is {fault}: it holds {found} points, and its header states {stated}")


def read_kitti(path: Path) -> Cloud:
    if path.name.lower().endswith(".pcd.bin"):
        raise ValueError("it is named like a nuScenes scan, whose points have 5 numbers, not 4")
    size = path.stat().st_size
    if size % 16:
        raise ValueError(
            f"it is cut short, or no KITTI scan: {size} bytes is no whole number of 16-byte points"
        )
    _check_count(size // 16)
    rows = np.fromfile(path, "<f4").reshape(-1, 4)
    return Cloud.from_xyz(rows[:, :3], {"intensity": rows[:, 3].astype(np.float32)})


def read_pcd(path: Path) -> Cloud:
    require_extra("points", "pypcd4")
    from pypcd4 import pypcd4

    with path.open("rb") as file:
        header, body = _pcd_header(file), file.read()
    try:
        layout = pypcd4.MetaData.parse_header([" ".join([k, *v]) for k, v in header.items()])
        row = layout.build_dtype()
    except (ValueError, LookupError):
        raise ValueError("its header's FIELDS, SIZE, TYPE, COUNT or DATA make no sense") from None
    _check_count(layout.points)
    if layout.points != layout.width * layout.height:
        raise ValueError(
            f"its header states {layout.points} points, but {layout.width}×{layout.height} too"
        )
    if layout.data == pypcd4.Encoding.ASCII:
        columns = _text_columns(body, row, layout.points)
    else:
        if layout.data == pypcd4.Encoding.BINARY:
            _check_whole(min(len(body) // row.itemsize, layout.points), layout.points)
        elif layout.points:
            _check_compressed(body, row.itemsize, layout.points)
        tidy: Any = io.BytesIO(layout.compose_header().encode() + body)
        rows = pypcd4.PointCloud.from_fileobj(tidy).pc_data
        columns = {name: rows[name] for name in rows.dtype.names or ()}
    # pypcd4 renames padding and fields of several numbers, so these are left out.
    note_left_out([name for name in header["FIELDS"] if name not in columns])
    return from_columns({name: columns[name] for name in header["FIELDS"] if name in columns})


def _pcd_header(file: BinaryIO) -> dict[str, list[str]]:
    """With the entries that older writers leave out."""
    header: dict[str, list[str]] = {}
    for _ in range(_MOST_HEADER_LINES):
        words = file.readline(1 << 16).decode("utf-8-sig", "replace").split()
        if len(words) > 1 and words[0] in ("FIELDS", "SIZE", "TYPE", "COUNT", "DATA"):
            header[words[0]] = words[1:]
        elif len(words) > 1 and words[0] in ("WIDTH", "HEIGHT", "POINTS"):
            header[words[0]] = [str(int(words[1]))]
        if "DATA" in header:
            break
    if not {"FIELDS", "DATA"} <= header.keys() or not header.keys() & {"WIDTH", "POINTS"}:
        raise ValueError("it is cut short, or no PCD file: its header lacks FIELDS, POINTS or DATA")
    header.setdefault("COUNT", ["1"] * len(header["FIELDS"]))
    header.setdefault("HEIGHT", ["1"])
    if "POINTS" not in header:
        header["POINTS"] = [str(int(header["WIDTH"][0]) * int(header["HEIGHT"][0]))]
    header.setdefault("WIDTH", header["POINTS"])
    return header


def _text_columns(body: bytes, row: np.dtype[np.void], count: int) -> dict[str, NDArray[Any]]:
    """Coordinates are read as float64 whatever their SIZE, since text may hold more digits."""
    names = row.names or ()
    wide = [(name, np.float64 if name in ("x", "y", "z") else row[name]) for name in names]
    lines = [line for line in body.decode("ascii", "replace").splitlines() if line.strip()]
    _check_whole(len(lines), count)
    if lines and len(lines[-1].split()) < len(names):
        raise ValueError("it is cut short: its last point lacks some numbers")
    rows = np.loadtxt(lines, wide, ndmin=1) if lines else np.empty(0, wide)
    return {name: rows[name] for name in names}


def _check_compressed(body: bytes, point_size: int, count: int) -> None:
    if len(body) < 8 or len(body) < 8 + struct.unpack_from("<I", body)[0]:
        raise ValueError("it is cut short: its compressed points end early")
    _check_whole(struct.unpack_from("<I", body, 4)[0] // point_size, count)


def read_las(path: Path) -> Cloud:
    require_extra("points", "laspy", "lazrs")
    import laspy
    import lazrs

    try:
        with path.open("rb") as file:
            reader = laspy.open(file, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False)
            header = reader.header
            _check_count(header.point_count)
            room = path.stat().st_size - header.offset_to_point_data
            if room < 0:
                raise ValueError("it is cut short, within its header")
            if not header.are_points_compressed:
                found = room // header.point_format.size
                _check_whole(min(found, header.point_count), header.point_count)
            rows = reader.read_points(-1)
    except (laspy.LaspyException, lazrs.LazrsError) as error:
        raise ValueError(f"it is cut short, or no LAS file: {error}") from None
    return from_columns({name: np.asarray(rows[name]) for name in (*"xyz", *_LAS_FIELDS)})
