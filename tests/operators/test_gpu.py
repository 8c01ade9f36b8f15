import importlib
import importlib.util
from types import SimpleNamespace

import pytest
from conftest import ROOT
from numba import cuda

from ranvier.operators.devices import choose_device
from ranvier.operators.numba_tools.cuda import cuda_kernel
from ranvier.pipeline import InputError
from ranvier.pipeline.base.extras import MissingExtra

MODULES = [
    "ranvier." + ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("operators/*/**/*.py"))
    if "@cuda_kernel" in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_every_kernel_compiles_for_an_h100(name, monkeypatch):
    # Numba asks the GPU at hand what to compile a kernel's inner functions for.
    hopper = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: hopper)
    members = vars(importlib.import_module(name)).values()
    kernels = [member for member in members if isinstance(member, cuda_kernel)]
    assert kernels
    for kernel in kernels:
        ptx, _ = cuda.compile_ptx(kernel.function, kernel.signature, cc=(9, 0), **kernel._limits)
        assert ".target sm_90" in ptx and ".entry" in ptx


def test_a_gpu_that_is_not_there_is_an_error_unless_the_choice_is_left_open(monkeypatch):
    monkeypatch.setattr(cuda, "is_available", lambda: False)
    assert choose_device("cpu", "numba") == choose_device("auto", "numba") == "cpu"
    with pytest.raises(InputError, match=r"finds no GPU here: .*Use cpu"):
        choose_device("cuda", "numba")
    with pytest.raises(InputError, match="cpu, cuda or auto, not 'gpu'"):
        choose_device("gpu", "numba")
    monkeypatch.setattr(cuda, "is_available", lambda: True)
    assert (choose_device("cpu", "numba"), choose_device("auto", "numba")) == ("cpu", "cuda")


def test_cuda_without_its_extra_names_the_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert choose_device("auto", "numba") == "cpu"
    with pytest.raises(MissingExtra, match=r"\[cuda\]"):
        choose_device("cuda", "numba")
