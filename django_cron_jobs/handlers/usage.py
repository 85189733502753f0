"""The CPU time and the memory that attempts use."""

import resource
import sys

_BYTES = 1 if sys.platform == "darwin" else 1024


class Usage:
    """Reads this process's figures, with one system call for each attempt."""

    def __init__(self) -> None:
        self._cpu_time, self.peak_memory = 0.0, 0
        self.read()

    def read(self) -> tuple[float, int]:
        """The seconds of CPU time since the last call, and the most bytes ever resident."""
        used, before = resource.getrusage(resource.RUSAGE_SELF), self._cpu_time
        self._cpu_time, self.peak_memory = used.ru_utime + used.ru_stime, used.ru_maxrss * _BYTES
        return round(self._cpu_time - before, 6), self.peak_memory
