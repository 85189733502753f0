"""Starts `python -m django` by forking a process that has imported Django, and nothing of ours.

The suite starts hundreds of workers, and those imports are over half of what each one costs.
"""

import atexit
import ctypes
import json
import os
import runpy
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module

_PR_SET_CHILD_SUBREAPER = 36
_MODULES = """
    asyncio croniter ctypes difflib dj_database_url multiprocessing sqlite3 urllib.request
    django.contrib.auth django.core.cache django.core.mail django.core.management django.db.models
    django.core.serializers.json django.db.migrations.executor django.db.backends.base.base
    django.forms django.template.defaulttags django.urls django.utils.log django.views.debug
"""
_DRIVERS = {"postgres": "psycopg", "mysql": "MySQLdb"}


def can_start(command, env):
    changed = {name for name, _ in env.items() ^ _server_environment().items()}
    is_same_python = not any(name.startswith(("PYTHON", "LANG", "LC_", "TZ")) for name in changed)
    is_plain = command[:3] == [sys.executable, "-m", "django"]
    return sys.platform == "linux" and is_same_python and is_plain


def start(command, log, cwd, env):
    """Returns the id of the new process, which is a child of ours."""
    server = _server(cwd)
    print(json.dumps([command[3:], str(log), env]), file=server.stdin, flush=True)
    pid, prctl = int(server.stdout.readline()), ctypes.CDLL(None).prctl
    # Adopt it as its parent exits. Later orphans are not ours, so stop adopting afterwards.
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    print(file=server.stdin, flush=True)
    server.stdout.readline()
    prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    return pid


@cache
def _server_environment():
    return dict(os.environ)


@cache
def _server(cwd):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-m", __name__]
    server = subprocess.Popen(command, cwd=cwd, env=_server_environment(), **pipes)
    atexit.register(server.communicate)
    return server


def _serve():
    """Returns only in a new process, with its request."""
    with open(0, closefd=False) as requests:
        for line in requests:
            if parent := os.fork():
                os.waitpid(parent, 0)
                os.write(1, b"adopted\n")
            elif os.fork():
                requests.readline()
                os._exit(0)
            else:
                os.setsid()
                os.write(1, b"%d\n" % os.getpid())
                return json.loads(line)
    sys.exit()


def _become(arguments, log, env):
    console = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    nothing = os.open(os.devnull, os.O_RDONLY)
    for source, target in (nothing, 0), (console, 1), (console, 2):
        os.dup2(source, target)
    os.close(console)
    os.close(nothing)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = arguments
    runpy.run_module("django", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    for module in _MODULES.split():
        import_module(module)
    with suppress(ImportError, KeyError):
        import_module(_DRIVERS[os.environ["DATABASE_URL"].partition(":")[0]])
    _become(*_serve())
