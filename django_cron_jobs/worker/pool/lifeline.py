"""Makes a child, and all it has started, die with the supervisor.

A lifeline is a pipe that carries nothing. It closes when the supervisor dies, however it dies.
"""

import fcntl
import os
import signal
import sys
import threading


def tie(ends: tuple[int, int], group: int) -> None:
    """On Linux, have the kernel kill `group` when the supervisor's ends of the pipe close."""
    if sys.platform == "linux":
        # Whichever end closes first, the other sends SIGKILL. A watching thread would need the GIL,
        # and PR_SET_PDEATHSIG would miss the child's subprocesses.
        for end in ends:
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
            # Last, or older versions of gVisor send the signal at once.
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)


def watch(read_end: int) -> None:
    """On other systems, start a thread in the child that kills its group when the pipe closes."""
    if sys.platform != "linux":
        threading.Thread(target=_die_when_closed, args=[read_end], daemon=True).start()


def _die_when_closed(read_end: int) -> None:
    os.read(read_end, 1)
    os.killpg(0, signal.SIGKILL)
