"""The executions that handlers have written down, read while they are still writing."""

import json
import threading
import time

from .evidence import Claim, Execution


class Ledger:
    def __init__(self, path):
        path.touch()
        self._path = path
        self._bytes_read = 0
        self._executions = []
        self._by_id = {}
        self.claims = []
        self._lock = threading.Lock()

    def read(self, since=0):
        """The executions from position `since` on, in the order in which they began."""
        with self._lock, self._path.open("rb") as file:
            file.seek(self._bytes_read)
            *lines, _unfinished = file.read().split(b"\n")
            for line in lines:
                self._bytes_read += len(line) + 1
                self._add(json.loads(line))
            return self._executions[since:]

    def wait_for(self, is_wanted, *, since, seconds):
        """The first wanted execution from position `since` on, or None if none comes in time."""
        give_up_at = time.monotonic() + seconds
        while time.monotonic() < give_up_at:
            for execution in self.read(since):
                since += 1
                if is_wanted(execution):
                    return execution
            time.sleep(0.01)
        return None

    def _add(self, entry):
        if entry["event"] == "claimed":
            self.claims.append(Claim(entry["job"], entry["since"], entry["at"]))
            return
        if entry["event"] == "unclean start":
            self._by_id[entry["execution"]].started_unclean = True
            return
        if entry["event"] == "still running":
            self._by_id[entry["execution"]].left_running_at = entry["at"]
            return
        if entry["event"] != "started":
            self._by_id[entry["execution"]].ending = entry["event"]
            return
        execution = Execution(
            id=entry["execution"],
            job=entry["job"],
            number=entry["attempt"],
            supervisor=entry["supervisor"],
            pid=entry["pid"],
            position=len(self._executions),
        )
        self._executions.append(execution)
        self._by_id[execution.id] = execution
