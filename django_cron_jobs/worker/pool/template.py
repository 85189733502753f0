"""The template: the parent of every child, which starts them and cleans up after them.

It is a copy of `runjobs` from before that has threads or connections, and it runs no job.
"""

import gc
import os
import signal
import socket
import struct
import sys
import traceback
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from . import child, subprocesses
from .child import Descriptors
from .forking import Forker
from .spawning import Spawner

# A request is _START with the child's descriptors, or the id of a child to wait for.
# The answer is the new child's id (-1 on failure), or the exit status.
_NUMBER = struct.Struct("i")
_START = 0


class Process:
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

    def on_started(self, answer: int) -> None:
        if answer > 0:
            self.pid = answer
        else:
            self.returncode = 1


class Template:
    def __init__(self, starter: Forker | Spawner, description: str) -> None:
        self.description, self.has_died = description, False
        self.starts_at_once = starter.starts_at_once
        self._awaited: deque[Callable[[int], None]] = deque()
        self._socket, theirs = socket.socketpair()
        for stream in sys.stdout, sys.stderr, sys.__stdout__:
            if stream:
                stream.flush()  # The template would otherwise print the buffered text again.
        self.pid = fork_quietly()
        if self.pid == 0:
            self._socket.close()
            _run_template(theirs, starter)
        theirs.close()
        self._socket.setblocking(False)
        self.descriptor = self._socket.fileno()

    def start(self, fds: Descriptors) -> Process:
        process = Process(self)
        self.ask(_START, list(fds), process.on_started)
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


def fork_quietly() -> int:
    """Python warns of a fork in a process with threads. `start_method` has weighed those."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return os.fork()


def _run_template(supervisor: socket.socket, starter: Forker | Spawner) -> NoReturn:
    """Serve requests, then exit. Returning would run the rest of `runjobs` a second time."""
    try:
        gc.freeze()  # Collecting a lost thread's connection could close it for the supervisor too.
        os.setsid()
        child.ignore_stop_signals()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, no child can be awaited.
        subprocesses.adopt_orphans()
        supervisor.setblocking(True)
        starter.prepare()
        _serve(supervisor, starter)
    except ConnectionError:
        pass
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # The supervisor still runs, and lets the children finish their jobs.
    subprocesses.kill_children(sparing=())
    os._exit(0)


def _serve(supervisor: socket.socket, starter: Forker | Spawner) -> None:
    children = set[int]()
    while True:
        request, descriptors, *_ = socket.recv_fds(
            supervisor, _NUMBER.size, len(Descriptors._fields)
        )
        if not request:
            return
        if (pid := _NUMBER.unpack(request)[0]) == _START:
            answer = _start(Descriptors(*descriptors), supervisor, starter)
            children.add(answer)
        else:
            answer = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            children.remove(pid)
            subprocesses.kill_children(sparing=children)  # These are what that child has left.
        supervisor.sendall(_NUMBER.pack(answer))


def _start(fds: Descriptors, supervisor: socket.socket, starter: Forker | Spawner) -> int:
    try:
        pid = starter.start(fds, supervisor.fileno())
    except OSError as error:  # Out of memory or of processes.
        os.write(fds.output, f"Cannot start a process: {error}\n".encode())
        pid = -1
    for descriptor in fds:
        os.close(descriptor)
    return pid
