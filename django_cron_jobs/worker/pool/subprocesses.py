"""Keeping track of every process that a job starts, also one that leaves its process group.

On Linux, each child and the template are subreapers: they inherit their descendants' orphans.
So a job's processes are below its child while that lives, and directly below the template after.

This file imports only the standard library, because `wait_then_exit` runs it as a script.
"""

import ctypes
import os
import signal
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from glob import glob
from typing import NoReturn

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, [1, 0, 0, 0]))


def children_of(pid: int) -> set[int]:
    """Empty where there is no /proc."""
    found = set[int]()
    for path in glob(f"/proc/{pid}/task/*/children"):
        with suppress(OSError), open(path) as listing:
            found.update(map(int, listing.read().split()))
    return found


def signal_tree(pid: int, signum: int) -> None:
    """Signal a child's process group, and each of its descendants."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signum)
    for descendant in _descendants(pid):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(descendant, signum)


def _descendants(pid: int) -> Iterator[int]:
    for child in children_of(pid):
        yield child  # Before its own are listed, so that a stopped process cannot start more.
        yield from _descendants(child)


def kill_children(sparing: Collection[int]) -> None:
    """Kill our child processes and wait for them, and then for the orphans that they leave us."""
    spared = set(sparing)
    while doomed := children_of(os.getpid()) - spared:
        for pid in doomed:
            try:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
            except OSError:  # It runs as another user, through sudo for example.
                spared.add(pid)


def are_running(besides: Collection[int] = ()) -> bool:
    """Whether this process has children, once those that have exited are reaped."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return not besides or bool(children_of(os.getpid()).difference(besides))


def wait_then_exit(besides: Collection[int]) -> NoReturn:
    """Replace this process with one that only waits for its children.

    That closes our pipes as an exit would, which is what tells many helper programs to end.
    """
    os.execv(sys.executable, [sys.executable, "-I", "-S", __file__, *map(str, besides)])


if __name__ == "__main__":
    while are_running(besides=list(map(int, sys.argv[1:]))):
        with suppress(ChildProcessError):
            os.wait()
