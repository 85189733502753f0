"""The project loads in the supervisor, but none of its children can start."""

import os


def fail():
    os.write(2, b"ImportError: half of a deploy\n")
    os._exit(1)


if os.environ.setdefault("SUPERVISOR", str(os.getpid())) != str(os.getpid()):
    fail()  # Spawned.
os.register_at_fork(after_in_child=lambda: os.getppid() != int(os.environ["SUPERVISOR"]) and fail())
