"""A script that outlives the launching process and clears up after its embedded Ray.

When that process is killed, Ray's agents linger for a minute, and its private home for ever.
"""

import contextlib
import os
import shutil
import signal
import sys
import time
from pathlib import Path

GRACE = 3.0


def processes_living_in(home: str) -> list[int]:
    """Empty where there is no /proc. There, Ray's own reaper or job object ends them."""
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):  # gone since, or another user's
            if os.fsencode(f"HOME={home}") in environment.read_bytes().split(b"\0"):
                found.append(int(environment.parent.name))
    return found


def kill_processes_living_in(home: str) -> None:
    for pid in processes_living_in(home):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def main(home: str) -> None:
    sys.stdin.read()  # ends when the launching process does
    deadline = time.monotonic() + GRACE
    while processes_living_in(home) and time.monotonic() < deadline:
        time.sleep(0.1)
    kill_processes_living_in(home)
    shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
