"""The database's clock is ahead by the seconds in the file `clock-shift`."""

from django_cron_jobs.db.dialects import Dialect
from tests.sandbox import ledger

read_clock = Dialect.read_clock


def read_shifted_clock(self):
    return read_clock(self) + float((ledger.folder() / "clock-shift").read_text())


Dialect.read_clock = read_shifted_clock
