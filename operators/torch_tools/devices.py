"""Where Torch computes, in which precision, and from which seed."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator
from typing import Literal

import torch

from ..devices import Device, choose_device

Precision = Literal["auto", "float32", "bfloat16"]


def find_device(name: Device) -> torch.device:
    return torch.device(choose_device(name, "torch"))


def training_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """With "auto", bfloat16 only on a CPU that has instructions for it; emulation is slow."""
    is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    is_half = is_native if precision == "auto" else precision == "bfloat16"
    return torch.bfloat16 if is_half else torch.float32


def reuse_freed_memory() -> None:
    """Have glibc keep this process's freed blocks, where it would hand them back at once.

    Otherwise a quarter of a training step goes on faulting the same pages in again.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 512 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)


def prepare_to_learn(device: Device) -> None:
    """For a learner's setup(): the first optimiser, and the first use of a GPU, take seconds."""
    reuse_freed_memory()
    weight = torch.zeros(1, 1, device=find_device(device), requires_grad=True)
    torch.autograd.backward(weight @ weight)
    torch.optim.Adam([weight], fused=True).step()


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the layers that are built inside, and leave the caller's generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
