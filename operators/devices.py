"""Choosing between the CPU and an NVIDIA GPU. Numba's CUDA and Torch are loaded only if asked."""

import importlib.util
import os
from typing import Literal

from ranvier.pipeline import InputError
from ranvier.pipeline.base.extras import require_extra

Device = Literal["cpu", "cuda", "auto"]


def choose_device(device: str, library: Literal["numba", "torch"]) -> Literal["cpu", "cuda"]:
    """With "auto", CUDA where that library can use it. With "cuda", an error where it cannot."""
    if device not in ("cpu", "cuda", "auto"):
        raise InputError(f"the device must be cpu, cuda or auto, not {device!r}")
    if library == "torch":
        require_extra("torch", "torch")
    elif device == "auto" and not importlib.util.find_spec("numba_cuda"):
        return "cpu"
    if device == "cpu":
        return "cpu"
    obstacle = _why_torch_cannot() if library == "torch" else _why_numba_cannot()
    if obstacle and device == "cuda":
        raise InputError(f"the device is cuda, but {obstacle}")
    return "cpu" if obstacle else "cuda"


def _why_numba_cannot() -> str | None:
    require_extra("cuda", "numba_cuda")
    from numba import cuda

    if cuda.is_available():
        return None
    reason = " ".join(str(cuda.cuda_error() or "NVIDIA's compiler is missing.").split())
    return (
        f"Numba finds no GPU here: {reason.rstrip('. :')}. Use cpu or auto or, to use another "
        "machine's in a cluster, add the node with gpus=1"
    )


def _why_torch_cannot() -> str | None:
    import torch

    if torch.cuda.is_available():
        return None
    if torch.version.cuda is None:
        reason = f"Torch {torch.__version__} was built without CUDA. Install a build that has it"
    elif (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        reason = (
            f"Torch finds no GPU with CUDA_VISIBLE_DEVICES={visible!r}. Unset that or, if Ray set "
            "it, add the node with gpus=1, or with gpus=0.5 to share one"
        )
    else:
        reason = (
            "Torch finds no GPU. Check that nvidia-smi lists one or, to use another machine's in a "
            "cluster, add the node with gpus=1"
        )
    return f"{reason}; or choose cpu or auto"
