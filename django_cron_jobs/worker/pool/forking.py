"""Starting children by forking a template process.

The template is a copy of `runjobs` from before it has threads or connections, and only forks.
"""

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

# A request to the template is _FORK with the child's descriptors, or the id of a child to wait for.
# The answer is the new child's id (-1 on failure), or the exit status.
_NUMBER = struct.Struct("i")
_FORK = 0


class Forked:
    """The part of Popen that a slot needs. It never waits for the template, which may be stuck."""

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
                stream.flush()  # The template would otherwise print the buffered text again.
        self.pid = os.fork()
        if self.pid == 0:
            self._socket.close()
            if not keeps_streams:
                sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
            _run_template(theirs)
        theirs.close()
        self._socket.setblocking(False)
        self.descriptor = self._socket.fileno()

    def start(self, fds: Descriptors) -> Forked:
        process = Forked(self)
        self.ask(_FORK, list(fds), process.on_forked)
        return process

    def ask(self, request: int, descriptors: list[int], on_answer: Callable[[int], None]) -> None:
        socket.send_fds(self._socket, [_NUMBER.pack(request)], descriptors)
        self._awaited.append(on_answer)

    def read_answers(self) -> None:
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


def _run_template(supervisor: socket.socket) -> NoReturn:
    """Serve requests, then exit. Returning would run the rest of `runjobs` a second time."""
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


def _fork(fds: Descriptors, supervisor: socket.socket, reseed: Callable[[], None]) -> int:
    try:
        pid = os.fork()
    except OSError as error:  # Out of memory or of processes.
        os.write(fds.output, f"Cannot fork: {error}\n".encode())
        pid = -1
    if pid == 0:
        supervisor.close()
        os.setsid()  # Lets the supervisor kill the child together with its subprocesses.
        lifeline.tie((fds.lifeline_read, fds.lifeline_write), group=os.getpid())
        os.close(fds.lifeline_write)
        child.main(fds, reseed)
    for descriptor in fds:
        os.close(descriptor)
    return pid


def _prepare_for_forking() -> Callable[[], None]:
    """Returns a function that reseeds each random generator that the project has made."""
    # Keep a child's exit from running finalizers that delete the worker's files, such as temp
    # folders.
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False
    child.warm_up()
    kinds: Any = random.Random, getattr(sys.modules.get("numpy.random"), "BitGenerator", ())
    gc.unfreeze()
    # isinstance() would evaluate lazy objects.
    generators = [each for each in gc.get_objects() if issubclass(type(each), kinds)]
    gc.freeze()  # A garbage collection in a child would otherwise copy every shared memory page.

    def reseed() -> None:
        for generator in generators:
            if isinstance(generator, random.Random):
                generator.seed()
            else:
                generator.state = type(generator)().state

    return reseed
