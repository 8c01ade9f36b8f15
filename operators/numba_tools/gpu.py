"""Choosing between the Numba kernels for the CPU and those for CUDA."""

import importlib.util
from typing import Literal

from ranvier.pipeline import InputError
from ranvier.pipeline.base.extras import require_extra

Device = Literal["cpu", "cuda", "auto"]


def check_device(device: str) -> None:
    """Raises InputError for an unknown name. It does not look at this machine."""
    if device not in ("cpu", "cuda", "auto"):
        raise InputError(f"the device must be cpu, cuda or auto, not {device!r}")


def choose_device(device: str) -> Literal["cpu", "cuda"]:
    """With "auto", CUDA where it would work. With "cuda", an error where it would not."""
    check_device(device)
    if device == "cpu" or (device == "auto" and not importlib.util.find_spec("numba_cuda")):
        return "cpu"
    require_extra("cuda", "numba_cuda")
    from numba import cuda

    if cuda.is_available():
        return "cuda"
    if device == "auto":
        return "cpu"
    reason = " ".join(str(cuda.cuda_error() or "NVIDIA's compiler is missing.").split())
    raise InputError(
        f"the device is cuda, but Numba finds no GPU here: {reason.rstrip('. :')}. Use cpu or "
        "auto or, to use another machine's in a cluster, add the node with gpus=1"
    )
