"""What a ready-made graph asks Ray for, when a process computes on the GPU."""

from typing import TypedDict

from ranvier.operators.gpu import Device

_SHARE = 0.5  # no ready-made graph has more than two such processes, so one GPU serves it


class Reservation(TypedDict, total=False):
    gpus: float
    host: str


def reservation(device: Device) -> Reservation:
    """Arguments of `Graph.add` for every node of a process that uses this device, once chosen.

    The process stays on this machine, where the device was checked and the results are written.
    """
    return {"gpus": _SHARE, "host": "localhost"} if device == "cuda" else {}
