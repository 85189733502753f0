"""The first child never finishes loading."""

import os
import time

from tests.sandbox import ledger


def hang_if_first():
    if not ledger.read("hanging"):
        ledger.write("hanging")
        time.sleep(600)


if os.environ.setdefault("SUPERVISOR", str(os.getpid())) != str(os.getpid()):
    hang_if_first()  # Spawned.
os.register_at_fork(
    after_in_child=lambda: os.getppid() != int(os.environ["SUPERVISOR"]) and hang_if_first()
)
