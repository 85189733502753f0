"""How a child exits: as a script does, but without returning to the code that started it."""

import atexit
import ctypes
import gc
import io
import sys
import threading
import traceback
from contextlib import suppress
from itertools import takewhile
from typing import Any, NoReturn

# These delete only what the process that runs them has made.
_CAREFUL = {"logging", "multiprocessing", "weakref"}
_is_protecting = False


class _SharedFileError(PermissionError):
    pass


def run_hooks() -> None:
    """Wait for threads that are not daemons, and run the `atexit` hooks."""
    global _is_protecting
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    _is_protecting = False
    _flush_open_files()


def finalize() -> NoReturn:
    # sys.exit() would also unwind the caller that started the worker.
    ctypes.pythonapi.Py_Exit(0)
    raise AssertionError("Py_Exit does not return")


def protect_files() -> None:
    """Keep the remaining hooks from deleting files.

    A forked child inherits the project's hooks. It needs those that flush logs, events and spans.
    But those that clean up would delete the worker's files, which later jobs still need.
    """
    global _is_protecting
    _is_protecting, report = True, sys.unraisablehook

    def report_others(unraisable: Any) -> None:
        if unraisable.exc_type is not _SharedFileError:
            report(unraisable)

    sys.unraisablehook = report_others
    sys.addaudithook(_refuse_deleting)


def _refuse_deleting(event: str, arguments: tuple[Any, ...]) -> None:
    if _is_protecting and event in ("os.remove", "os.rmdir"):
        callers = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        hook = takewhile(lambda frame: frame.f_code is not run_hooks.__code__, callers)
        modules = (frame.f_globals.get("__name__", "") for frame in hook)
        if _CAREFUL.isdisjoint(name.partition(".")[0] for name in modules):
            raise _SharedFileError(f"{arguments[0]} is kept for the worker's other jobs")


def _flush_open_files() -> None:
    """Flush files left open, which an exit skips for the objects that `gc.freeze` has frozen."""
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(AttributeError, OSError, ValueError):
                # Skip sockets and compressors, which another thread may be writing to.
                if isinstance(getattr(each, "buffer", each).raw, io.FileIO) and each.writable():
                    each.flush()
