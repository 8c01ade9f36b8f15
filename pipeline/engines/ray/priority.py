"""Letting a process give way to those that a frame waits for."""

import contextlib
import os
import sys

_NICENESS = 10  # a tenth of a contested core, so a learner slows but never stops


def give_way() -> None:
    """Lower this process's priority for good. It does nothing on Windows."""
    if sys.platform == "linux":
        for thread in os.listdir("/proc/self/task"):  # priority is per thread here
            let_thread_give_way(int(thread))
    elif sys.platform != "win32":
        os.nice(_NICENESS)


def let_thread_give_way(thread: int) -> None:
    """It does nothing but on Linux, where a process's id is that of its main thread."""
    if sys.platform == "linux":
        with contextlib.suppress(ProcessLookupError):
            # A batch thread that wakes waits for a core, and takes none from a frame.
            os.sched_setscheduler(thread, os.SCHED_BATCH, os.sched_param(0))
            niceness = max(os.getpriority(os.PRIO_PROCESS, thread), _NICENESS)
            os.setpriority(os.PRIO_PROCESS, thread, niceness)
