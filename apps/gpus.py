"""What a ready-made graph asks Ray for, when a process computes on the GPU."""

from typing import Any

from ranvier.operators.devices import Device


def reservation(device: Device, sharers: int = 2) -> dict[str, Any]:
    """Arguments of `Graph.add` for every node of a process that uses this device, once chosen.

    One GPU serves `sharers` such processes. The process stays on this machine, where the device was
    checked and the results are written.
    """
    return {"gpus": 1 / sharers, "host": "localhost"} if device == "cuda" else {}
