"""Which stored image is which time point, channel, plane and position."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ranvier.pipeline import InputError

from .stack import Place

_MOST_CHANNELS = 8
_MEANING = "T time, Z plane, C channel and P position, slowest first"


@dataclass(frozen=True)
class Axes:
    """A movie's axes, as sizes by letter, slowest first. Time, if slowest, goes on for ever."""

    sizes: dict[str, int]

    def size(self, letter: str) -> int:
        return self.sizes.get(letter, 1)

    @property
    def counts(self) -> tuple[int, int, int]:
        return self.size("C"), self.size("Z"), self.size("P")

    def locate(self, number: int) -> tuple[int, Place]:
        """The time point and place of the image that is stored as this number."""
        at = dict.fromkeys("TCZP", 0)
        for letter, size in reversed(self.sizes.items()):
            number, at[letter] = divmod(number, size)
        return at["T"] + number * self.size("T"), Place(at["C"], at["Z"], at["P"])


def parse_axes(text: str) -> dict[str, int | None]:
    """Read "TZYX" or "T,Z=3,C=2". A letter with no size gives None."""
    compact = re.sub(r"[\s,=]", "", text).upper()
    found = re.findall(r"([TZCPYX])([1-9]\d*)?", compact)
    sizes = {letter: int(size) if size else None for letter, size in found}
    if not found or "".join(map("".join, found)) != compact or len(sizes) < len(found):
        raise InputError(
            f"axes {text!r} cannot be read: give each letter once ({_MEANING}), with or "
            "without a size, as in TZ3C2"
        )
    return sizes


def fit_axes(text: str, stored: Sequence[int], count: int | None, source: object) -> Axes:
    """The user's axes, with missing sizes taken from the `stored` ones or from `count` images."""
    wanted = {k: size for k, size in parse_axes(text).items() if k not in "YX"}
    unsized = [letter for letter, size in wanted.items() if size is None]
    if len(unsized) == len(wanted) == len(stored) > 1:
        return Axes(dict(zip(wanted, stored, strict=True)))
    if len(unsized) > 1:
        example = "".join(k if k == "T" else f"{k}{size or 2}" for k, size in wanted.items())
        raise InputError(f"axes {text!r} need sizes to fit {source}, as in {example}")
    known = math.prod(size or 1 for size in wanted.values())
    if not unsized or unsized[0] == "T" == next(iter(wanted)):
        return Axes({letter: size or 1 for letter, size in wanted.items()})
    if count is None:
        raise InputError(f"axes {text!r} need a size for {unsized[0]} to follow {source}")
    if count % known:
        raise InputError(f"axes {text!r} do not fit {source}: {count} is no multiple of {known}")
    return Axes({letter: size or count // known for letter, size in wanted.items()})


def as_movie(sizes: dict[str, int], notes: list[str]) -> dict[str, int]:
    """Take a lone time point's planes, or its too many channels, for the time that they are."""
    if sizes.get("T", 1) > 1:
        return sizes
    for letter, label, most in (("Z", "planes", 1), ("C", "channels", _MOST_CHANNELS)):
        if sizes.get(letter, 1) > most:
            notes.append(
                f"The header says {sizes[letter]} {label} and one time point. They are read as "
                "time points; give axes to read them otherwise."
            )
            return {("T" if k == letter else k): size for k, size in sizes.items() if k != "T"}
    return sizes


def ask_for_axes(source: object, shape: Sequence[int]) -> InputError:
    return InputError(
        f"{source} has the shape {'×'.join(map(str, shape))} and does not say what its axes are; "
        f"give axes, as in --axes TZYX ({_MEANING})"
    )
