"""Prometheus metrics. They come from the database alone, so every web process gives the same."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from django.db.models import Count, Min, Q
from prometheus_client import CollectorRegistry, Metric, generate_latest

from ..db.pending import EVERY_QUEUE, Partition
from ..engine.pauses import Pauses
from ..handlers.options import DEFAULT_QUEUE
from ..models import Job, JobSchedule, Worker
from ..states import Status
from . import backlogs, late_schedules, stats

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
        yield from _of_queues(workers)
        yield from _of_schedules()


def render() -> bytes:
    registry = CollectorRegistry()
    registry.register(Collector())
    return generate_latest(registry)


def _of_queues(workers: Sequence[Worker]) -> Iterator[Metric]:
    by_partition = Job.objects.filter(status=Status.PENDING).values_list("queue", "name")
    pauses, is_unblocked = Pauses.read(), Q(bucket=None)
    totals, unblocked, oldest = Counter[str](), Counter[str](), {}
    for queue, name, total, ready, run_at in by_partition.annotate(
        total=Count("*"),
        ready=Count("id", filter=is_unblocked),
        oldest=Min("run_at", filter=is_unblocked),
    ):
        totals[queue] += total
        unblocked[queue] += ready
        if run_at:
            oldest[Partition(queue, name)] = run_at
    lags = backlogs.queue_lags(oldest, workers, pauses)
    names = {DEFAULT_QUEUE, *totals, *(pause.queue for pause in pauses)} - {EVERY_QUEUE}
    figures = {}
    for name in sorted(names.union(*(worker.named_queues for worker in workers))):
        depth = 0 if pauses.on(name) else unblocked[name]
        figures[name] = depth, lags.get(name, 0), totals[name] - depth, bool(pauses.on(name))
    return _for_each(
        "queue",
        figures,
        depth="Jobs that are due, and wait for a slot.",
        lag_seconds="For how long the oldest of them has waited.",
        held="Jobs that are due, and wait for a limit or a pause.",
        paused="1 while it is paused.",
    )


def _of_schedules() -> Iterator[Metric]:
    late = {each.name for each in late_schedules.late()}
    counters = "last_success_at", "run_count", "fail_count", "last_duration"
    current = JobSchedule.objects.filter(retired_at=None).order_by("name")
    rows = current.values_list("name", "enabled", "next_run_at", *(f"stats__{c}" for c in counters))
    figures = {
        name: (due if enabled else None, name in late, success, runs or 0, fails or 0, took)
        for name, enabled, due, success, runs, fails, took in rows
    }
    return _for_each(
        "schedule",
        figures,
        next_run_timestamp_seconds="When it fires next. Absent while it is paused.",
        late="1 while a due time has gone too long without a success.",
        last_success_timestamp_seconds="When a run last succeeded. Absent before the first.",
        runs_total="Runs that succeeded or finally failed.",
        failures_total="Runs that finally failed.",
        last_duration_seconds="How long its last run took. Absent before the first.",
    )


def _for_each(
    label: str, figures: Mapping[str, Sequence[Any]], **meanings: str
) -> Iterator[Metric]:
    """`figures` has the values of each queue or schedule, in the order of `meanings`."""
    for place, (metric, meaning) in enumerate(meanings.items()):
        samples = [({label: name}, values[place]) for name, values in figures.items()]
        yield _metric(f"{label}_{metric}", meaning, samples)


def _metric(name: str, meaning: str, samples: Iterable[tuple[Any, Any]]) -> Metric:
    name, kind = f"cron_jobs_{name}", "counter" if name.endswith("_total") else "gauge"
    metric = Metric(name.removesuffix("_total"), meaning, kind)
    for labels, value in samples:
        if value is not None:
            number = value.timestamp() if isinstance(value, datetime) else float(value)
            metric.add_sample(name, labels, number)
    return metric
