"""Making a copy of the template behave as a process that has loaded the project for itself."""

import atexit
import fcntl
import gc
import io
import logging
import os
import random
import signal
import sys
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from logging.handlers import TimedRotatingFileHandler
from typing import Any

from . import child, exiting, lifeline
from .child import Descriptors

_LONGEST_TYPED_SEED = 2**96  # NumPy draws 128 bits from the system when it is given no seed.


class Forker:
    """Lives in the template."""

    starts_at_once = 16

    def __init__(self, *, keeps_streams: bool) -> None:
        self._keeps_streams = keeps_streams
        self._on_sigchld = signal.getsignal(signal.SIGCHLD)

    def prepare(self) -> None:
        if not self._keeps_streams:
            sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        # These would delete the worker's files, such as temporary folders, as a child exits.
        for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
            finalizer.atexit = False
        gc.unfreeze()
        child.warm_up()
        self._generators = _unseeded_generators()
        gc.freeze()  # A garbage collection in a child would otherwise copy every shared page.

    def start(self, fds: Descriptors, requests: int) -> int:
        if not (pid := os.fork()):
            os.close(requests)
            os.setsid()  # Lets the supervisor kill the child together with its subprocesses.
            lifeline.tie((fds.lifeline_read, fds.lifeline_write), group=os.getpid())
            os.close(fds.lifeline_write)
            child.main(fds, self._separate)
        return pid

    def _separate(self) -> None:
        """Give the child its own of what it must not share with the others."""
        signal.signal(signal.SIGCHLD, self._on_sigchld or signal.SIG_DFL)
        for generator in self._generators:
            _reseed(generator)
        for handler, file in log_files():
            with suppress(OSError):  # Go on with the shared file, if its path cannot be opened.
                _reopen(file)
                if isinstance(handler, TimedRotatingFileHandler):
                    # As in its constructor. Another child may have rotated the file since then.
                    status = os.fstat(file.fileno())
                    written_at = status.st_mtime if status.st_size else time.time()
                    handler.rolloverAt = handler.computeRollover(int(written_at))
        # Hooks run in reverse order, so this one comes between the jobs' and the project's.
        atexit.register(exiting.protect_files)


def log_files() -> Iterator[tuple[logging.Handler, io.TextIOWrapper]]:
    """The files that log handlers hold open by name, lock files included."""
    for handler in filter(None, [each() for each in logging._handlerList]):  # type: ignore[attr-defined]
        for file in vars(handler).values():
            if type(file) is io.TextIOWrapper and not file.closed:
                name = getattr(file, "name", None)
                if isinstance(name, str) and os.path.isabs(name):
                    yield handler, file


def _reopen(file: io.TextIOWrapper) -> None:
    """Open the path afresh. It may have been rotated, and forks would share a lock on the file."""
    flags = fcntl.fcntl(file, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
    if flags == os.O_WRONLY:  # Without a shared offset, children would overwrite each other.
        return
    descriptor = os.open(file.name, flags | os.O_CREAT, 0o666)
    os.dup2(descriptor, file.fileno(), inheritable=False)
    os.close(descriptor)
    file.seek(0, os.SEEK_END)


def _unseeded_generators() -> list[Any]:
    numpy = sys.modules.get("numpy.random")
    kinds = random.Random, *((numpy.BitGenerator, numpy.SeedSequence) if numpy else ())
    # isinstance() would evaluate lazy objects.
    found = [each for each in gc.get_objects() if issubclass(type(each), kinds)]
    return [each for each in found if isinstance(each, random.Random) or _is_unseeded(each)]


def _is_unseeded(generator: Any) -> bool:
    entropy = getattr(getattr(generator, "_seed_seq", generator), "entropy", None)
    return isinstance(entropy, int) and entropy > _LONGEST_TYPED_SEED


def _reseed(generator: Any) -> None:
    if isinstance(generator, random.Random):
        generator.seed()
    elif hasattr(generator, "entropy"):  # A SeedSequence, from which `spawn` derives generators.
        generator.__init__(spawn_key=generator.spawn_key, pool_size=generator.pool_size)
    else:
        generator.state = type(generator)().state
