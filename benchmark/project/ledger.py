"""A file that each job appends one record to: the proof, outside the database, that it ran."""

import os
import struct
import time
from collections import namedtuple
from functools import cache

RECORD = struct.Struct("qdq")
Entry = namedtuple("Entry", "number started pid")


@cache
def descriptor():
    return os.open(os.environ["BENCHMARK_LEDGER"], os.O_WRONLY | os.O_APPEND)


def sign(number, wait=0):
    started = time.time()
    os.write(descriptor(), RECORD.pack(number, started, os.getpid()))
    if wait:
        time.sleep(wait)


class Ledger:
    def __init__(self, path):
        self.path = path
        self.clear()

    def __len__(self):
        return self.path.stat().st_size // RECORD.size

    def clear(self):
        self.path.write_bytes(b"")

    def entries(self):
        size = len(self) * RECORD.size  # A record may be half written.
        return [Entry(*fields) for fields in RECORD.iter_unpack(self.path.read_bytes()[:size])]
