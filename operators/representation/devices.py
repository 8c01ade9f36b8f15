"""Where Torch computes, in which precision, and from which seed."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator
from typing import Literal

import torch

from ranvier.pipeline import InputError

Precision = Literal["auto", "float32", "bfloat16"]


def find_device(name: str) -> torch.device:
    """Raises InputError unless the name is "cpu", or a CUDA device that this machine has."""
    kind, colon, number = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (colon and not number.isdecimal())):
        raise InputError(f"the device must be cpu, cuda or cuda:N, not {name!r}")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise InputError(
            f"there is no device {name}: Torch sees {torch.cuda.device_count()} GPUs here; use cpu"
        )
    return torch.device(name)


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


def load_optimiser() -> None:
    """Torch imports for a second or more when the first optimiser is made. Do that in setup()."""
    torch.optim.Adam([torch.zeros(1, requires_grad=True)], fused=True).step()


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the layers that are built inside, and leave the caller's generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
