"""Running CUDA code with no GPU. As a script, it calls a file's function under the simulator."""

import inspect
import os
import runpy
import subprocess
import sys
from pathlib import Path


def simulated(function):
    """Turns a function of no arguments into a test that runs it under Numba's CUDA simulator.

    That takes a process of its own, since Numba reads the setting when it is imported.
    """
    if os.environ.get("NUMBA_ENABLE_CUDASIM"):
        return function

    def test():
        command = [sys.executable, __file__, inspect.getfile(function), function.__name__]
        environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return test


def check_launches():
    """The simulator takes any argument. A GPU would misread all but the compiled types."""
    from numba import types

    from ranvier.operators.numba_tools.cuda import cuda_kernel

    unchecked = cuda_kernel.blocks

    def blocks(kernel, count):
        def launch(*arguments):
            for place, (value, kind) in enumerate(zip(arguments, kernel.signature, strict=True)):
                what = f"argument {place} of {kernel.function.__name__}"
                if isinstance(kind, types.Array):
                    assert hasattr(value, "copy_to_host"), f"{what} is not on the device"
                    assert (value.dtype.name, value.ndim) == (kind.dtype.name, kind.ndim), what
                    assert value.is_c_contiguous(), what
                    assert value.size, f"{what} is empty, so its pointer would be None"
                elif kind != types.float32:
                    assert hasattr(value, "__index__"), what
            unchecked(kernel, count)(*arguments)

        return launch

    cuda_kernel.blocks = blocks


if __name__ == "__main__":
    sys.setswitchinterval(1e-4)  # the simulator polls its threads in a busy loop
    sys.path.append(str(Path(__file__).parents[1] / "tools"))  # as pytest has it
    check_launches()
    runpy.run_path(sys.argv[1])[sys.argv[2]]()
