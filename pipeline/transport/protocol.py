"""The messages on an edge between two processes.

Each travels as a MessagePack array of its tag and its fields. `Ack` goes from the receiver to the
sender, and all others the other way.
"""

from typing import Any

import msgspec


class Packet(msgspec.Struct, array_like=True, gc=False):
    """Anything that one end of an edge tells the other."""


class Header(Packet, tag=0):
    """One message of the stream."""

    stamp: Any
    serial: int
    sent: int
    """The sender's count of messages, so that it need not follow with `Counts`."""
    tree: Any
    layout: Any
    """Each array's shape, dtype and offset."""
    place: Any = None
    """A slot of the ring, or the arrays' bytes. None if they follow as a block, between hosts."""
    is_filling: bool = False
    """Whether the arrays are still being copied to the slot. They are whole at `Filled`."""


class Filled(Packet, tag=1):
    """The slot of the last header is whole."""


class Mark(Packet, tag=2):
    """Nothing more follows for this stamp or earlier ones."""

    stamp: Any


class NewRing(Packet, tag=3):
    """From now on, slots lie in this shared memory. It never goes to another host."""

    number: int
    path: str
    slot_bytes: int


class NewClass(Packet, tag=4):
    """What a number in the coming trees stands for."""

    number: int
    description: Any
    """A label from another host, and a pickle from this one."""


class Counts(Packet, tag=5):
    """The sender's counts, when they include messages that it has dropped or is holding."""

    sent: int
    reasons: dict[Any, int]


class End(Packet, tag=6):
    """The stream has ended."""


class Ack(Packet, tag=7):
    """How far the receiver has got, which makes room in the sender's window."""

    taken: int
    """How many messages have left its inbox, handled or dropped."""
    delivered: int
    returned: list[tuple[int, int]]
    """The slots that it has let go of, as (ring, slot)."""
    status: tuple[int, dict[Any, int], bool] | None
    """If they have changed: its counts of sent and of drops, and whether its node is down."""


FILLED = Filled()
encode = msgspec.msgpack.encode
decode = msgspec.msgpack.Decoder(
    Header | Filled | Mark | NewRing | NewClass | Counts | End | Ack
).decode
