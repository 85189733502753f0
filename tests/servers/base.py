"""What all throwaway servers share: a port, a folder and a process."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

HOST = "127.0.0.1"
DEADLINE = 120  # Seconds for a server to start or stop, on a busy machine.


class ServerError(Exception):
    pass


class Server:
    """A server process. Entering starts it; leaving kills it and deletes its data.

    Unless `durable`, it does not wait for the disk: a commit survives a crash of the server,
    though not one of the machine.
    """

    stop_signal = signal.SIGTERM
    crash_signal = signal.SIGKILL
    refuses_root = False

    def __init__(self, *, durable=False, **options):
        self.durable = durable
        self.options = options
        self.port = spare_port()
        self.folder = None
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exc_info):
        self.close()

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def start(self):
        """Return once the server takes connections. Only the first start makes new data."""
        if self.running:
            raise ServerError(f"{type(self).__name__} is already running.")
        try:
            if self.folder is None:
                self._make_folder()
                self.initialize()
            self._spawn(self.command())
            self._wait_until_ready()
        except BaseException:
            self.close()
            raise

    def stop(self):
        """Shut down cleanly."""
        self._end(self.stop_signal)

    def crash(self):
        """Die at once, so that the next start has to recover."""
        self._end(self.crash_signal)

    def close(self):
        self.crash()
        if self.folder is not None:
            shutil.rmtree(self.folder)
            self.folder = None

    def run(self, *command):
        self._spawn(command)
        if self.process.wait(DEADLINE):
            raise self.failure("could not create its data")

    def _account(self):
        if not (self.refuses_root and os.geteuid() == 0):
            return {}
        nobody = pwd.getpwnam("nobody")
        return {"user": nobody.pw_uid, "group": nobody.pw_gid}

    def _make_folder(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"{type(self).__name__.lower()}-"))
        if account := self._account():
            shutil.chown(self.folder, **account)

    def _spawn(self, command):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the clients, which may have work to finish.
                **self._account(),
            )

    def _wait_until_ready(self):
        deadline = time.monotonic() + DEADLINE
        while not self.ready():
            if not self.running:
                raise self.failure(f"exited with status {self.process.returncode}")
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready after {DEADLINE} seconds")
            time.sleep(0.02)

    def _end(self, signum):
        if self.running:
            os.killpg(self.process.pid, signum)
            self.process.wait(DEADLINE)

    def failure(self, what):
        log = (self.folder / "log").read_text(errors="replace")
        return ServerError(f"{type(self).__name__} {what}. Its log ends:\n{log[-3000:]}")


def find_program(name, *folders, hint):
    path = os.pathsep.join([*os.get_exec_path(), *map(str, folders)])
    if not (program := shutil.which(name, path=path)):
        raise ServerError(f"{name} was not found on PATH or in Debian's folders. {hint}")
    return program


def as_flags(options):
    return [f"--{name}={value}" for name, value in options.items()]


def spare_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def at_port(url, port):
    """`url` with the same login, database and options, at a loopback port."""
    parts = urlsplit(url)
    login, at, _ = parts.netloc.rpartition("@")
    return parts._replace(netloc=f"{login}{at}{HOST}:{port}").geturl()
