"""Run real workers through many faults, then check that nothing was lost or doubled.

    python -m chaos postgres            # the full drill, on a throwaway server
    python -m chaos --short --seed 7    # the short one, on SQLite
    python -m chaos --break token       # must fail, because a safeguard is defeated

The seed fixes the jobs, the schedules and the order of the faults. What a worker is doing
when a fault hits it varies from run to run.
Exits with 1 after a violation, and keeps the logs and the ledger.
"""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import django
from django.core.management import call_command

from tests import servers

from . import checker, plan, report

SAFEGUARDS = (
    "swap",
    "token",
    "fence",
    "limit",
    "pause",
)  # See sabotage.py, which needs Django to be set up.


def parse_arguments():
    parser = argparse.ArgumentParser(
        "python -m chaos", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    kinds = ["sqlite", *servers.KINDS]
    parser.add_argument("database", nargs="?", default="sqlite", choices=kinds, type=str.lower)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--short", action="store_true", help="each kind of fault once")
    parser.add_argument("--long", action="store_true", help="250,000 jobs through 250 faults")
    parser.add_argument("--break", dest="broken", choices=SAFEGUARDS, type=str.lower)
    return parser.parse_args()


def run(arguments, folder):
    with ExitStack() as stack:
        # Like the throwaway servers, SQLite is set not to wait for the disk.
        server, url = None, f"sqlite:///{folder}/jobs.sqlite3?init_command=PRAGMA+synchronous%3DOFF"
        if arguments.database in servers.KINDS:
            server = stack.enter_context(servers.KINDS[arguments.database]())
            url = server.url
        os.environ.update(
            DJANGO_SETTINGS_MODULE="tests.settings", DATABASE_URL=url, SANDBOX_FOLDER=str(folder)
        )
        django.setup()
        call_command("migrate", "django_cron_jobs", verbosity=0)

        from .cluster import Cluster
        from .drill import Drill  # It imports the models.

        size = plan.SHORT if arguments.short else plan.LONG if arguments.long else plan.FULL
        cluster = stack.enter_context(Cluster(size, folder, url, server, arguments.broken))
        return Drill(plan.draw(size, arguments.seed, on_server=bool(server)), cluster).run()


def main():
    arguments, began = parse_arguments(), time.monotonic()
    for signum in signal.SIGTERM, signal.SIGHUP:
        signal.signal(signum, signal.default_int_handler)  # So that nothing is left running.
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    broken = f", with the {arguments.broken} broken" if arguments.broken else ""
    print(f"Chaos drill on {arguments.database}, seed {arguments.seed}{broken}", flush=True)
    try:
        evidence = run(arguments, folder)
        violations = checker.check(evidence)
        print(report.figures(evidence, time.monotonic() - began))
        print(report.verdict(violations))
    except BaseException:
        print(f"What there is of the logs and the ledger is in {folder}")
        raise
    if violations:
        print(f"The logs and the ledger are in {folder}")
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except servers.ServerError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
