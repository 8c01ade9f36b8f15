"""Point clouds on disk, as a stream: one file, a folder of them, or a bag."""

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Generator, Iterator
from pathlib import Path

from ranvier.pipeline import Cloud, InputError, Notice, Output, every, notice, resources_of
from ranvier.pipeline.model.file_sources import FileSource, stored_stamp
from ranvier.pipeline.model.parameters import require_positive

from ..formats.names import natural_key
from . import bags, scans
from .packets import Decoder

_READERS = {
    ".bin": scans.read_kitti,
    ".pcd": scans.read_pcd,
    ".las": scans.read_las,
    ".laz": scans.read_las,
}
_BAGS = ".bag", ".db3", ".mcap"
_UNREAD = ".ply", ".e57", ".xyz", ".pts", ".ptx", ".pcap"
_KINDS = ", ".join([*_READERS, *_BAGS])
_Path = str | os.PathLike[str]


def read_clouds(
    path: _Path,
    *,
    topic: str | None = None,
    model: str | None = None,
    calibration: _Path | None = None,
) -> Iterator[Cloud]:
    """Yield the clouds of a .bin, .pcd, .las or .laz file, a bag, or a folder of either.

    A bag is a .bag, .mcap or .db3 file, or a ROS 2 bag's folder. `topic` chooses among its
    topics. `model` and `calibration` are for Velodyne packets that do not name their sensor.

    Raises InputError, naming the file, on reaching one that cannot be read.
    """
    for cloud in _read(path, topic, model, calibration):
        if isinstance(cloud, InputError):
            raise cloud
        yield cloud


def count_clouds(path: _Path, topic: str | None) -> int:
    """Raises InputError for a path with nothing to read, or a bag that does not open."""
    parts = _parts(Path(path), topic is not None)
    return sum(bags.count_scans(part, topic) if _is_bag(part) else 1 for part in parts)


def _is_bag(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in _BAGS


def _parts(path: Path, needs_bag: bool) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    parts = [path]
    if not path.is_dir():
        if path.suffix.lower() not in (*_READERS, *_BAGS):
            raise InputError(f"{path} is not named like a point cloud file: {_KINDS}")
    elif not ((path / "metadata.yaml").exists() and any(map(_is_bag, _listed(path)))):
        parts = _listed(path)
        if not parts:
            inner = [each.name for each in sorted(path.iterdir()) if each.is_dir()][:5]
            hint = f"; try one of its folders: {', '.join(inner)}" if inner else ""
            raise InputError(f"{path} holds no point cloud file ({_KINDS}){hint}")
        if unread := sorted(p.name for p in path.iterdir() if p.suffix.lower() in _UNREAD):
            notice(f"{path} has {len(unread)} file(s) that cannot be read, such as {unread[0]}.")
    stems: dict[str, Path] = {}
    for part in parts:
        if (twin := stems.setdefault(part.stem.casefold(), part)) != part:
            raise InputError(f"{twin} and {part.name} would name one scan twice; move one of them")
    if needs_bag and not any(map(_is_bag, parts)):
        raise InputError(f"topic, model and calibration are for bags, and {path} is none")
    return parts


def _listed(folder: Path) -> list[Path]:
    known = (each for each in folder.iterdir() if each.suffix.lower() in (*_READERS, *_BAGS))
    shown = (each for each in known if not each.name.startswith(".") and not each.is_dir())
    return sorted(shown, key=natural_key)


def _read(
    path: _Path, topic: str | None, model: str | None, calibration: _Path | None, skip: int = 0
) -> Generator[Cloud | InputError, None, None]:
    """Each scan from number `skip` on, or the reason why it cannot be read."""
    decoder = functools.cache(lambda: Decoder(model, calibration))
    numbers = itertools.count()
    for part in _parts(Path(path), any((topic, model, calibration))):
        if not _is_bag(part):
            if (index := next(numbers)) >= skip:
                yield _read_scan(part, index)
            continue
        with contextlib.closing(bags.read_bag(part, topic, decoder)) as clouds:
            try:
                for cloud, index in zip(clouds, numbers, strict=False):
                    if isinstance(cloud, Cloud):
                        cloud = dataclasses.replace(cloud, index=index)
                    if index >= skip:
                        yield cloud
            except InputError as error:
                if next(numbers) >= skip:
                    yield error


def _read_scan(path: Path, index: int) -> Cloud | InputError:
    try:
        cloud = _READERS[path.suffix.lower()](path)
    except OSError as error:
        return InputError(f"{path} cannot be read: {error.strerror or error}")
    except (ImportError, Notice):
        raise
    except Exception as error:  # the libraries raise many kinds on a damaged file
        return InputError(f"{path} cannot be read: {error}")
    return dataclasses.replace(cloud, index=index, name=path.stem)


class CloudFiles(FileSource):
    """Plays what `read_clouds` reads, as fast as the graph takes it or at `rate` scans a second.

    With `skip_damaged`, a scan that cannot be read is dropped as `unreadable` and the reason goes
    to `faults`. Otherwise it stops the graph.
    """

    path: str | os.PathLike[str]
    topic: str | None = None
    model: str | None = None
    calibration: str | os.PathLike[str] | None = None
    rate: float | None = None
    skip_damaged: bool = False
    clouds = Output[Cloud]()
    faults = Output[str]()

    def __post_init__(self) -> None:
        require_positive(rate=self.rate)

    def setup(self) -> None:
        self._next: Cloud | InputError | None
        self._start(0)
        self._oldest = min(_parts(Path(self.path), False), key=os.path.getmtime)

    def snapshot(self) -> int:
        return self._done

    def restore(self, state: int) -> None:
        self._scans.close()
        self._start(state)

    def is_live(self) -> bool:
        return self.rate is not None

    @every(lambda self: 1 / self.rate if self.rate else 0)
    def emit(self) -> None:
        if isinstance(self._next, InputError):
            if not self.skip_damaged:
                raise self._next
            self.clouds.drop("unreadable")
            self.faults.send(str(self._next))
            notice(f"A scan is left out: {self._next}", topic="unreadable")
        elif self._next is not None:
            cloud = self._next
            if cloud.time is None and self.rate:
                cloud = dataclasses.replace(cloud, time=cloud.index / self.rate)
            self.clouds.send(cloud, stamp=stored_stamp(self, self._oldest))
        self._done += 1
        self._next = next(self._scans, None)
        if self._next is None:
            self.finish()

    def _start(self, done: int) -> None:
        self._done = done
        self._scans = _read(self.path, self.topic, self.model, self.calibration, done)
        resources_of(self).callback(self._scans.close)
        self._next = next(self._scans, None)
