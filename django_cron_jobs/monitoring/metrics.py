"""Prometheus metrics. They come from the database alone, so every web process gives the same."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from django.db.models import Count, Min, Q
from prometheus_client import CollectorRegistry, Metric, generate_latest

from ..core import clock
from ..core.options import DEFAULT_QUEUE
from ..core.states import Status
from ..models import Job, JobSchedule, QueuePause
from ..models.pause import EVERY_QUEUE, Pauses
from . import lateness, stats

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Collector:
    def collect(self) -> Iterator[Metric]:
        workers = stats.live_workers()
        started = Job.objects.filter(status=Status.PROCESSING).exclude(started_at=None)
        for name, meaning, value in [
            ("workers", "Workers that are alive.", len(workers)),
            ("slots", "Jobs that they can run at once.", sum(w.concurrency for w in workers)),
            ("running_jobs", "Jobs that have started, and not ended.", started.count()),
            ("dead_letters", "Unresolved dead letters.", Job.objects.unresolved().count()),
        ]:
            yield _metric(name, meaning, [({}, value)])
        yield from _of_queues({DEFAULT_QUEUE, *(name for w in workers for name in w.named_queues)})
        yield from _of_schedules()


def render() -> bytes:
    registry = CollectorRegistry()
    registry.register(Collector())
    return generate_latest(registry)


def _of_queues(even_if_empty: set[str]) -> Iterator[Metric]:
    pauses, now, is_ready = Pauses(QueuePause.objects.all()), clock.now(), Q(bucket=None)
    pending = Job.objects.filter(status=Status.PENDING).values_list("queue")
    counted = pending.annotate(
        total=Count("*"), ready=Count("id", filter=is_ready), oldest=Min("run_at", filter=is_ready)
    )
    found = {name: figures for name, *figures in counted}
    rows = []
    for name in sorted({*even_if_empty, *found, *(each.queue for each in pauses)} - {EVERY_QUEUE}):
        total, ready, oldest = found.get(name, (0, 0, None))
        is_paused = bool(pauses.on(name))
        lag = (now - pauses.waiting_since(name, oldest or now)).total_seconds()
        depth = 0 if is_paused else ready
        rows.append(({"queue": name}, depth, max(0, lag), total - depth, is_paused))
    meanings = {
        "depth": "Jobs that are due, and wait for a slot.",
        "lag_seconds": "For how long the oldest of them has waited.",
        "held": "Jobs that are due, and wait for a limit or a pause.",
        "paused": "1 while it is paused.",
    }
    for place, (name, meaning) in enumerate(meanings.items(), 1):
        yield _metric(f"queue_{name}", meaning, [(row[0], row[place]) for row in rows])


def _of_schedules() -> Iterator[Metric]:
    late = {each.name for each in lateness.late()}
    columns = "stats__last_success_at", "stats__run_count", "stats__fail_count"
    current = JobSchedule.objects.filter(retired_at=None).order_by("name")
    rows = [
        ({"schedule": name}, due if enabled else None, name in late, success, runs or 0, fails or 0)
        for name, enabled, due, success, runs, fails in current.values_list(
            "name", "enabled", "next_run_at", *columns
        )
    ]
    meanings = {
        "next_run_timestamp_seconds": "When it fires next. Absent while it is paused.",
        "late": "1 while a due time has gone too long without a success.",
        "last_success_timestamp_seconds": "When a run last completed. Absent before the first.",
        "runs_total": "Runs that completed or finally failed.",
        "failures_total": "Runs that finally failed.",
    }
    for place, (name, meaning) in enumerate(meanings.items(), 1):
        yield _metric(f"schedule_{name}", meaning, [(row[0], row[place]) for row in rows])


def _metric(name: str, meaning: str, samples: Iterable[tuple[Any, Any]]) -> Metric:
    name, kind = f"cron_jobs_{name}", "counter" if name.endswith("_total") else "gauge"
    metric = Metric(name.removesuffix("_total"), meaning, kind)
    for labels, value in samples:
        if value is not None:
            number = value.timestamp() if isinstance(value, datetime) else float(value)
            metric.add_sample(name, labels, number)
    return metric
