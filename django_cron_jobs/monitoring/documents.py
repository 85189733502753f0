"""Schedules, jobs and health as JSON, for the API and for the command line's --json."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from ..engine.schedules.catch_up import WaitingTimes
from ..handlers.options import STORED
from ..handlers.registry import masked_payload
from ..models import Job, JobAttempt, JobSchedule, QueuePause, Worker
from ..states import AFTER_ITS_CHILDREN
from ..util import clock
from . import agenda, backlogs, health, late_schedules, masked, saved_work, stats, wait_reasons

Document = dict[str, Any]

_SCHEDULE = (
    *("name", "description", "job_name", "cron", "timezone", "enabled", "next_run_at"),
    *("last_run_at", "last_result", "last_duration", "last_success_at", "last_error"),
    *("run_count", "fail_count", "consecutive_failures", "finished", "retired_at", "paused_until"),
)
_SCHEDULE_OPTIONS = (
    *("allow_overlap", "unique_key", "missed_run_policy", "succeed_within"),
    *("starts_at", "ends_at", "jitter", "calendar", "on_day_off", *STORED),
)
_JOB = (
    *("id", "name", "status", "queue", "priority", "attempts", "unique_key", "scheduled_for"),
    *("created_at", "run_at", "started_at", "finished_at", "duration", "resolved_at"),
    *("worker", "cancel_requested", "last_error", "progress"),
)
_ATTEMPT = (
    *("number", "worker", "due_at", "started_at", "finished_at", "duration"),
    *("outcome", "error", "output", "cpu_time", "peak_memory"),
)
_WORKER = ("name", "hostname", "pid", "state", "concurrency", "queues", "heartbeat_at")


def schedule(row: JobSchedule) -> Document:
    since = late_schedules.late_since(row)
    return _pick(row, *_SCHEDULE) | {"late": bool(since), "late_since": _plain(since)}


def schedule_in_full(row: JobSchedule) -> Document:
    late = next(late_schedules.explain([row]), None)
    why = {"late_cause": late and late.cause, "late_job": late and late.job and late.job.pk}
    regular, backfill, total, _ = WaitingTimes.of(row)
    progress = {"total": total, "remaining": len(backfill)} if total else None
    payload = masked_payload(row.job_name, row.payload)
    more = {"payload": payload, "waiting_times": len(regular), "backfill": progress}
    return schedule(row) | why | _pick(row, *_SCHEDULE_OPTIONS) | more


def upcoming(firings: Iterable[agenda.Firing]) -> list[Document]:
    return [{"schedule": name, "at": _plain(at)} for at, name in firings]


def job(row: Job) -> Document:
    masked.job(row)
    more = {
        "schedule": row.schedule_name or None,
        "parent": row.parent_id,
        "step": row.current_step,
    }
    waiting = {"run_at": None} if row.run_at == AFTER_ITS_CHILDREN else {}
    return _pick(row, *_JOB) | more | waiting


def jobs(rows: Iterable[Job]) -> list[Document]:
    return [job(each) for each in masked.jobs(rows)]


def job_in_full(row: Job) -> Document:
    history = [
        _pick(each, *_ATTEMPT) for each in masked.attempts(JobAttempt.objects.filter(job=row))
    ]
    saved = saved_work.of(row)
    return job(row) | {
        "meta": row.meta,
        "steps": [_pick(each, *saved_work.Step._fields) for each in saved.steps],
        "step_count": saved.step_count,
        "state": saved.state,
        "children": saved_work.children_by_status([row.pk]).get(row.pk),
        "payload": masked_payload(row.name, row.payload),
        "result": row.result,
        "history": history,
        "held": held(why) if (why := wait_reasons.why_held(row)) else None,
        "output": row.live_output if row.status == Job.Status.PROCESSING else None,
    }


def held(why: wait_reasons.Held) -> Document:
    return {
        "by": "limit" if why.limit else "pause",
        "limit": why.limit and why.limit.name,
        "key": why.key,
        "queue": why.pause and (why.pause.queue or None),
        "until": _plain(why.until),
        "message": f"Held {why}.",
    }


def queue(row: backlogs.Queue) -> Document:
    return _pick(row, "name", "lag", "served", "paused") | _count("depth", row.depth)


def pauses() -> Document:
    return {
        "pauses": [
            {"queue": row.queue or None, "all": not row.queue, "until": _plain(row.until)}
            for row in QueuePause.objects.in_force()
        ]
    }


def queues() -> Document:
    workers = stats.live_workers()
    return {
        "queues": [queue(each) for each in backlogs.queues(workers)],
        **pauses(),
        "limits": [
            {
                **use.limit.as_json(),
                "running_now": use.running,
                **_count("started", use.started),
                **_count("waiting", use.waiting),
            }
            for use in backlogs.limit_uses(workers)
        ],
    }


def dead_letter_stats(figures: stats.DeadLetters) -> Document:
    return {
        **_count("total", figures.total),
        **_count("unresolved", figures.unresolved),
        "oldest_unresolved": _plain(figures.oldest_at),
        "oldest_unresolved_id": figures.oldest_id,
    }


def health_report(report: health.Checkup) -> Document:
    reasons = [
        {"code": problem.kind, "message": str(problem), "names": problem.names}
        for problem in report.problems
    ]
    verdict = {"status": report.status, "reasons": reasons}
    if report.dead_letters is None or report.schedule_count is None:
        return verdict
    upcoming = report.next_schedule
    return verdict | {
        "workers": [worker(each) for each in report.workers],
        "handlers": report.handler_count,
        **_count("schedules", report.schedule_count),
        "next_schedule": _pick(upcoming, "name", "next_run_at") if upcoming else None,
        "dead_letters": dead_letter_stats(report.dead_letters),
        "queue_lag": max((each.lag for each in report.queues), default=0),
        "queues": [queue(each) for each in report.queues],
    }


def worker(row: Worker) -> Document:
    return _pick(row, *_WORKER) | {"uptime": (clock.now() - row.started_at).total_seconds()}


def _count(name: str, count: stats.Count) -> Document:
    return {name: count.value, f"{name}_capped": count.capped}


def _pick(source: object, *names: str) -> Document:
    return {name: _plain(getattr(source, name)) for name in names}


def _plain(value: object) -> object:
    return value.isoformat().replace("+00:00", "Z") if isinstance(value, datetime) else value
