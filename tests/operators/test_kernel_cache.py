import contextlib
import os
import shutil
import subprocess
import sys

import pytest

from ranvier.operators.numba_tools import kernels

COMPILING = """
import sys
from kernels import kernel

@kernel
def add(count: int) -> int:
    return count + {}

print(add(1), flush=True)
sys.stdin.read()
"""


@pytest.mark.skipif(os.name != "posix", reason="needs flock")
def test_of_two_processes_that_compile_only_the_first_explains_the_wait(tmp_path):
    shutil.copy(kernels.__file__, tmp_path)  # or another test's process might hold the lock
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with contextlib.ExitStack() as stack:
        started = []
        for number in range(2):
            (script := tmp_path / f"p{number}.py").write_text(COMPILING.format(number))
            started.append(stack.enter_context(subprocess.Popen([sys.executable, script], **pipes)))
            assert int(started[-1].stdout.readline()) == 1 + number
        said = [each.communicate()[1] for each in started]
    assert [b"Compiling kernels" in each for each in said] == [True, False]
