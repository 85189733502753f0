"""The subcommand health."""

import socket
from argparse import Namespace

from django import db

from ..db.dialects import dialect_of
from ..models.job import jobs_db
from ..monitoring import documents, health, stats
from ..monitoring.checks import NO_WORKER, Health
from ..util import clock, durations
from . import queues
from .console import Console, Exit


def check_health(console: Console, options: Namespace) -> None:
    with clock.running_from(None):
        try:
            # Leases are in the database's time, and this host's clock may be wrong.
            clock.synchronize(dialect_of(jobs_db()).read_clock)
            report = _on_this_host() if options.local else health.check()
        except db.Error as error:
            report = health.unreachable(error)
        workers = {"workers": [documents.worker(each) for each in report.workers]}
        console.document(documents.health_report(report) | (workers if options.local else {}))
        _describe(console, report)
    if report.status == Health.DOWN or (options.strict and report.problems):
        place = f" on {socket.gethostname()}" if options.local else ""
        raise Exit.FAILED.because(f"Health is {report.status}{place}.")


def _on_this_host() -> health.Checkup:
    """Check only this host's workers: restarting this container would fix no other problem."""
    workers = [each for each in stats.live_workers() if each.hostname == socket.gethostname()]
    return health.Checkup([] if workers else [health.Problem(NO_WORKER, Health.DOWN)], workers)


def _describe(console: Console, report: health.Checkup) -> None:
    rows: list[tuple[str, object]] = [("Status", report.status)]
    rows += [("Problem", problem) for problem in report.problems]
    for worker in report.workers:
        uptime = durations.rounded((clock.now() - worker.started_at).total_seconds())
        served = ", ".join(worker.queues) or "every queue"
        rows.append(("Worker", f"{worker.name}: {worker.state}, up for {uptime}, on {served}"))
    for queue in report.queues:
        rows.append(("Queue", queues.in_words(queue)))
    if report.dead_letters:  # None with --local, or if the database is unreachable.
        rows += queues.pause_rows()
        rows.append(("Dead letters", f"{report.dead_letters.unresolved} unresolved"))
        rows += [("Handlers", report.handler_count), ("Schedules", report.schedule_count)]
    if upcoming := report.next_schedule:
        rows.append(("Next", f"{upcoming.name} on {upcoming.next_run_at:%Y-%m-%d %H:%M:%S} UTC"))
    console.table(rows)
