"""Makes a child, and all it has started, die with the supervisor.

A lifeline is a pipe that carries nothing. It closes when the supervisor dies, however it dies.
"""

import fcntl
import os
import signal
import sys
import threading


def tie(ends: tuple[int, int], group: int) -> None:
    """Have the kernel kill `group` as the supervisor's two ends close."""
    if sys.platform == "linux":
        # Whichever end closes first, the other signals its owner. Unlike a thread, that needs no
        # GIL. Unlike PR_SET_PDEATHSIG, it reaches the whole group, even if the child has gone.
        for end in ends:
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)


def watch(read_end: int) -> None:
    """In the child, where the kernel cannot do it: kill this process group as the pipe closes."""
    if sys.platform != "linux":
        threading.Thread(target=_die_when_closed, args=[read_end], daemon=True).start()


def _die_when_closed(read_end: int) -> None:
    os.read(read_end, 1)
    os.killpg(0, signal.SIGKILL)
