"""Choosing between forking and spawning children, before the worker has threads or connections."""

import fcntl
import os
import resource
import socket
import stat
import sys
import threading
import time
from contextlib import suppress

from django.core.management import CommandError
from django.db import connections

from ...db.dialects import dialect_of
from ...util import conf
from .forking import Forker, log_files
from .leftovers import package_of
from .spawning import Spawner
from .template import Template, fork_quietly

_FILES_PER_SLOT = 6
_SPARE_FILES = 40  # For connections, mail, and children that are starting or leaving.


def choose(concurrency: int, *, from_command_line: bool) -> Template:
    _refuse_green_threads()
    _reserve_files(concurrency)
    method = conf.settings().start_method
    hazard = "START_METHOD says so" if method == "spawn" else _why_a_fork_is_unsafe()
    if not hazard or method == "fork":
        how = f", as START_METHOD says, although {hazard}" if hazard else " from a template"
        return Template(Forker(keeps_streams=from_command_line), f"forked{how}")
    has_script = from_command_line and os.path.isfile(
        getattr(sys.modules["__main__"], "__file__", "")
    )
    if not (has_script or os.environ.get("DJANGO_SETTINGS_MODULE")):
        raise CommandError("runjobs needs a settings module, which its child processes import.")
    return Template(Spawner(through_entry_script=has_script), f"spawned, because {hazard}")


def _why_a_fork_is_unsafe() -> str:
    """Why forking is unsafe, if it is. A fork loses threads, and shares sockets and offsets."""
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            dialect_of(connection).close_for_good()
    if sys.platform != "linux":
        return "this is not Linux"
    if not os.path.isdir("/proc/self/task"):
        return "there is no /proc, which would show whether a fork is safe"
    for thread in threading.enumerate():
        # OpenTelemetry starts its threads again in each fork.
        if thread is not threading.current_thread() and package_of(thread) != "opentelemetry":
            return f"loading the project left a thread running ({thread.name})"
    if _has_native_threads():
        return "loading the project left a native thread running"
    logs = {file.fileno() for _, file in log_files()}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # The descriptor that listdir() used is closed by now.
            if descriptor > 2 and descriptor not in logs and not _may_be_shared(descriptor):
                return f"loading the project left {os.readlink(f'/proc/self/fd/{descriptor}')} open"
    return ""


def _has_native_threads() -> bool:
    """Whether threads that Python does not know outlast a fork. NumPy's end, and restart on use."""
    for tries in range(50):  # /proc briefly lists a thread after it has ended.
        if len(os.listdir("/proc/self/task")) <= threading.active_count():
            return False
        if tries == 0:
            _try_a_fork()
        time.sleep(0.01)
    return True


def _try_a_fork() -> None:
    if not (pid := fork_quietly()):
        os._exit(0)
    with suppress(ChildProcessError):  # The project ignores SIGCHLD.
        os.waitpid(pid, 0)


def _may_be_shared(descriptor: int) -> bool:
    """Whether forks can share this file: a log, a device, or one inherited from the shell."""
    kind, flags = os.fstat(descriptor).st_mode, fcntl.fcntl(descriptor, fcntl.F_GETFL)
    is_log = stat.S_ISREG(kind) and (flags & os.O_APPEND or flags & os.O_ACCMODE == os.O_WRONLY)
    # Python opens nothing as inheritable, but a C driver may open its sockets that way.
    was_passed_down = os.get_inheritable(descriptor) and not stat.S_ISSOCK(kind)
    return bool(is_log or stat.S_ISCHR(kind) or was_passed_down)


def _refuse_green_threads() -> None:
    for patched in socket.socket, os.fork, threading.get_ident:
        if (library := patched.__module__.partition(".")[0]) in ("gevent", "eventlet"):
            raise CommandError(
                f"{library} has patched the standard library, and a worker needs real threads to "
                "enforce timeouts. Apply the patches only for the web server, such as in wsgi.py."
            )


def _reserve_files(concurrency: int) -> None:
    needed = _FILES_PER_SLOT * concurrency + _SPARE_FILES
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= most < needed:
        raise CommandError(
            f"--concurrency {concurrency} needs {needed} open files, and the limit (ulimit -n) is "
            f"{most}. Raise it, as LimitNOFILE does under systemd, or lower the concurrency."
        )
    if 0 <= allowed < 2 * needed:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (2 * needed if most < 0 else min(2 * needed, most), most)
        )
