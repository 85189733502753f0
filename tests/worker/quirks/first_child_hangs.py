"""The first child never finishes loading."""

import time

from django_cron_jobs.worker.pool import child
from tests.sandbox import ledger

serve = child.Child.serve


def hang_or_serve(self):
    if not ledger.read("hanging"):
        ledger.write("hanging")
        time.sleep(600)
    serve(self)


child.Child.serve = hang_or_serve
