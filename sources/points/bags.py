"""ROS 1 bags, ROS 2 bags and MCAP files, with PointCloud2 or Velodyne packet messages."""

import contextlib
import dataclasses
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ranvier.pipeline import Cloud, InputError, Notice, notice
from ranvier.pipeline.base.errors import suggest
from ranvier.pipeline.base.extras import require_extra

from .packets import Decoder
from .scans import from_columns, note_left_out

_CLOUD, _PACKETS = "sensor_msgs/msg/PointCloud2", "velodyne_msgs/msg/VelodyneScan"
# Older ROS 2 bags do not store their messages' definitions.
_DEFINITIONS = {
    "velodyne_msgs/msg/VelodynePacket": "builtin_interfaces/Time stamp\nuint8[1206] data",
    _PACKETS: "std_msgs/Header header\nVelodynePacket[] packets",
}
_TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8", "?"], 1))


def count_scans(path: Path, topic: str | None) -> int:
    with _opened(path) as bag:
        return sum(connection.msgcount for connection in _choose(bag, path, topic))


def read_bag(
    path: Path, topic: str | None, decoder: Callable[[], Decoder]
) -> Generator[Cloud | InputError, None, None]:
    """A message that cannot be used gives its error, and those after it still follow."""
    with _opened(path) as bag:
        messages = bag.messages(_choose(bag, path, topic))
        with contextlib.closing(messages):
            for number, (connection, received, raw) in enumerate(messages):
                decode = decoder() if connection.msgtype == _PACKETS else None
                try:
                    message = bag.deserialize(raw, connection.msgtype)
                    if decode is None:
                        cloud = unpack_cloud(message)
                    else:
                        cloud = decode(packet.data.tobytes() for packet in message.packets)
                except Notice:  # where warnings are errors
                    raise
                except Exception as error:  # the deserialiser's errors have no common base
                    yield InputError(f"{path}: scan {number} cannot be read: {error}")
                    continue
                # A scan's header may give its last packet, and points' times count from the first.
                timed = [*(message.packets[:1] if decode else ()), message.header]
                times = (each.stamp.sec + each.stamp.nanosec / 1e9 for each in timed)
                if not (time := next(filter(None, times), 0)):
                    time = received / 1e9
                    notice(f"{path} has scans with no time. They get the time of their recording.")
                name = f"{path.resolve().name if path.is_dir() else path.stem}_{number:06}"
                yield dataclasses.replace(cloud, time=time, name=name)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    require_extra("points", "rosbags")
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    types = get_typestore(Stores.ROS2_HUMBLE)
    for name, text in _DEFINITIONS.items():
        types.register(get_types_from_msg(text, name))
    try:
        with AnyReader([path], default_typestore=types) as bag:
            yield bag
    except (InputError, ImportError, Notice):
        raise
    except Exception as error:  # from SQLite, a decompressor or a parser, each with its own kinds
        raise InputError(f"{path} is cut short, damaged or no bag: {error}") from None


def _choose(bag: Any, path: Path, topic: str | None) -> list[Any]:
    usable = [each for each in bag.connections if each.msgtype in (_CLOUD, _PACKETS)]
    topics = sorted({each.topic for each in usable})
    if not topics:
        others = ", ".join(sorted(bag.topics)) or "none"
        raise InputError(f"{path} has no PointCloud2 or VelodyneScan topic; its topics: {others}")
    if topic is None and len(topics) > 1:
        raise InputError(f"{path} has clouds on several topics; give one of {', '.join(topics)}")
    wanted = (topic or topics[0]).lstrip("/")
    if not (chosen := [each for each in usable if each.topic.lstrip("/") == wanted]):
        raise InputError(f"{path} has no clouds on the topic '{topic}'. {suggest(wanted, topics)}")
    return chosen


def unpack_cloud(message: Any) -> Cloud:
    """A PointCloud2's points, row after row, with its fields that hold one number each."""
    height, width, step = message.height, message.width, message.point_step
    if not height * width:
        return Cloud(np.empty((0, 3), np.float32))
    # Some writers leave row_step at 0, and with one row it has no meaning.
    row_step = message.row_step if height > 1 and message.row_step else width * step
    needed = (height - 1) * row_step + width * step
    if row_step < width * step or len(message.data) < needed:
        raise ValueError(
            f"it is cut short: {height} rows of {width} points of {step} bytes do not fit in "
            f"{len(message.data)} bytes with a row_step of {message.row_step}"
        )
    columns = {}
    for field in message.fields:
        if field.count <= 1 and field.datatype in _TYPES:
            kind = np.dtype((">" if message.is_bigendian else "<") + _TYPES[field.datatype])
            if field.offset + kind.itemsize > step:
                raise ValueError(f"its field {field.name} lies beyond the point_step of {step}")
            rows = np.ndarray((height, width), kind, message.data, field.offset, (row_step, step))
            columns[field.name] = rows.reshape(-1)
    note_left_out([field.name for field in message.fields if field.name not in columns])
    return from_columns(columns)
