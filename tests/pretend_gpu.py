"""A stand-in for Torch's CUDA device, which computes on the CPU and is as strict as a GPU.

Torch's `meta` and fake tensors hold no values, so a training step that reads its loss cannot run
on them. Here a tensor is "on the GPU" if its storage bears a mark.
"""

import contextlib

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "backward"}
_PLACES = {"device": torch.device("cuda", 0), "is_cuda": True, "is_cpu": False}


def _is_on_gpu(value):
    return isinstance(value, Tensor) and hasattr(value.untyped_storage(), "on_gpu")


def _mark(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            tensor.untyped_storage().on_gpu = True
    return result


def _moved(tensor, to_gpu, was_on_gpu):
    tensor = tensor.clone() if to_gpu != was_on_gpu else tensor
    return _mark(tensor) if to_gpu else tensor


class _PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.used = set()
        """The names of the functions that have run on it."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        is_there = bool(args) and _is_on_gpu(args[0])
        if name == "__get__" and is_there and function.__self__.__name__ in _PLACES:
            return _PLACES[function.__self__.__name__]
        if name in ("numpy", "__array__") and is_there:
            raise TypeError("can't convert a cuda tensor to numpy")
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name == "cpu":
            return _moved(args[0], False, is_there)
        if name == "to" and len(args) > 1 and isinstance(args[1], str | torch.device):
            moved = function(args[0], "cpu", *args[2:], **kwargs)
            return _moved(moved, torch.device(args[1]).type == "cuda", is_there)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cuda":
            made = function(*args, **kwargs | {"device": "cpu"})
            return _moved(made, True, was_on_gpu=name not in ("to", "as_tensor"))
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if name in _MAY_MIX or not any(map(_is_on_gpu, tensors)):
            return function(*args, **kwargs)
        # A GPU tensor takes indices from the CPU, and any function takes a single number.
        checked = [args[0], *args[2:]] if name in ("__getitem__", "__setitem__") else tensors
        if any(isinstance(t, Tensor) and t.ndim and not _is_on_gpu(t) for t in checked):
            raise RuntimeError(f"{name} got tensors on two devices, cuda and cpu")
        self.used.add(name)
        return _mark(function(*args, **kwargs))


@contextlib.contextmanager
def pretend_gpu():
    """It holds on the calling thread only."""
    with pytest.MonkeyPatch.context() as patch, _PretendGpu() as mode:
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "is_bf16_supported", lambda: True)
        yield mode
