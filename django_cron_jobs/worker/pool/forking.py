"""Starting a child as a fork of a template: a copy of `runjobs` from before its threads and
connections exist, which does nothing but fork."""

import gc
import os
import random
import signal
import socket
import struct
import sys
import traceback
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from . import child, lifeline
from .child import Descriptors

# A request is FORK, with the child's descriptors, or the id of a child to wait for. Each has one
# answer: the new id (or minus errno), or the exit status.
_NUMBER = struct.Struct("i")
_FORK = 0


class Forked:
    """As much of Popen as a slot needs. Nothing here waits for the template, which may be stuck."""

    def __init__(self, template: "Template") -> None:
        self.pid: int | None = None
        self.returncode: int | None = None
        self._template, self._has_asked = template, False

    def poll(self) -> int | None:
        if self.pid and not self._has_asked:
            self._has_asked = True
            with suppress(OSError):
                self._template.ask(self.pid, [], partial(setattr, self, "returncode"))
        return self.returncode

    def on_forked(self, answer: int) -> None:
        if answer > 0:
            self.pid = answer
        else:
            self.returncode = 1


class Template:
    starts_at_once = 16

    def __init__(self, description: str, *, keeps_streams: bool) -> None:
        self.description, self.has_died = description, False
        self._awaited: deque[Callable[[int], None]] = deque()
        self._socket, theirs = socket.socketpair()
        for stream in sys.stdout, sys.stderr, sys.__stdout__:
            if stream:
                stream.flush()  # Or the copy would print it again.
        self.pid = os.fork()
        if self.pid == 0:
            self._socket.close()
            if not keeps_streams:
                sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
            _be_the_template(theirs)
        theirs.close()
        self._socket.setblocking(False)
        self.descriptor = self._socket.fileno()

    def start(self, ends: Descriptors) -> Forked:
        process = Forked(self)
        self.ask(_FORK, list(ends), process.on_forked)
        return process

    def ask(self, request: int, descriptors: list[int], on_answer: Callable[[int], None]) -> None:
        socket.send_fds(self._socket, [_NUMBER.pack(request)], descriptors)
        self._awaited.append(on_answer)

    def hear(self) -> None:
        answers = b""
        with suppress(ConnectionError):
            answers = self._socket.recv(1024 * _NUMBER.size)
        self.has_died = not answers
        for (answer,) in _NUMBER.iter_unpack(answers):
            self._awaited.popleft()(answer)

    def close(self) -> None:
        self._socket.close()
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)


def _be_the_template(supervisor: socket.socket) -> NoReturn:
    """Never returns: the frames below belong to the program that started the worker."""
    try:
        os.setsid()
        child.ignore_stop_signals()
        supervisor.setblocking(True)
        reseed = _prepare_for_forking()
        while True:
            request, descriptors, *_ = socket.recv_fds(
                supervisor, _NUMBER.size, len(Descriptors._fields)
            )
            if not request:
                break
            if (pid := _NUMBER.unpack(request)[0]) == _FORK:
                answer = _fork(Descriptors(*descriptors), supervisor, reseed)
            else:
                answer = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            supervisor.sendall(_NUMBER.pack(answer))
    except ConnectionError:
        pass
    except BaseException:
        traceback.print_exc()
    os._exit(0)


def _fork(ends: Descriptors, supervisor: socket.socket, reseed: Callable[[], None]) -> int:
    try:
        pid = os.fork()
    except OSError as error:  # Out of memory or of processes.
        os.write(ends.output, f"Cannot fork: {error}\n".encode())
        pid = -1
    if pid == 0:
        supervisor.close()
        os.setsid()  # Killable as a group.
        lifeline.tie((ends.lifeline_read, ends.lifeline_write), group=os.getpid())
        os.close(ends.lifeline_write)
        child.main(ends, reseed)
    for descriptor in ends:
        os.close(descriptor)
    return pid


def _prepare_for_forking() -> Callable[[], None]:
    """Returns a function that reseeds each random generator that the project has made."""
    # What these would remove at a child's exit, such as a temporary folder, is the worker's.
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False
    child.warm_up()
    kinds: Any = random.Random, getattr(sys.modules.get("numpy.random"), "BitGenerator", ())
    gc.unfreeze()
    # Not isinstance(), which would evaluate lazy objects.
    generators = [each for each in gc.get_objects() if issubclass(type(each), kinds)]
    gc.freeze()  # A collection in a child would write to every page, and so copy it.

    def reseed() -> None:
        for generator in generators:
            if isinstance(generator, random.Random):
                generator.seed()
            else:
                generator.state = type(generator)().state

    return reseed
