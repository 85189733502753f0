"""What a drill leaves behind, as plain data. Tables are read by SQL, not through the package."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC
from typing import NamedTuple

SIDE_QUEUE = "side"  # It is paused now and then, and has all the limited jobs.
MOST_RUNNING, MOST_STARTS_A_SECOND = 2, 6  # For each account.
ITEMS, CHILDREN = 3, 3  # Of a durable loop, and of a parent.


@dataclass
class Execution:
    """One call of a handler, as that handler wrote it in the ledger."""

    id: str
    job: int
    number: int
    supervisor: int
    ending: str | None = None  # "returned", "raised", "snoozed", or None if it was cut short.
    pid: int = 0
    position: int = 0
    started_unclean: bool = False
    left_running_at: float | None = None  # When a thread or a subprocess that it left did its work.


@dataclass
class JobRow:
    id: int
    status: str
    attempts: int = 0
    max_attempts: int = 0
    result: str | None = None
    serial: int | None = None
    schedule: str = ""
    scheduled_for: float | None = None  # Instants are seconds of the epoch.
    skipped_until: float | None = None
    account: int | None = None  # If it is limited.
    key: str | None = None
    version: int | None = None  # Of the request that a keyed job serves.


@dataclass
class AttemptRow:
    job: int
    number: int
    supervisor: int
    outcome: str
    is_known_to_have_begun: bool = True
    finished_at: float = 0
    started_at: float | None = None


class DurableJob(NamedTuple):
    id: int
    name: str
    status: str
    counts: Counter  # How often each of its writes was committed, by label.
    children: int = 0


class Claim(NamedTuple):
    """A job was claimed at some point from one instant until another."""

    job: int
    since: float
    until: float


class Absence(NamedTuple):
    """A fault kept a worker from the database, from one instant until another."""

    supervisor: int
    since: float
    until: float


class Sample(NamedTuple):
    """A supervisor's memory and connections at one moment."""

    supervisor: int
    megabytes: float
    connections: int


class Watch(NamedTuple):
    """A schedule, and when it was in force. It was created between the first two instants."""

    period: int
    offset: int
    created_after: float
    created_by: float
    in_force_until: float
    runs_all: bool = False
    backfilled: int = 0  # Periods, before it was created.

    @property
    def due_after(self):
        return self.created_after - self.backfilled * self.period


@dataclass
class Evidence:
    enqueued: dict[int, int]  # The serial in the payload of each job that `enqueue` returned.
    watches: dict[str, Watch]
    executions: list[Execution]
    jobs: list[JobRow]
    attempts: list[AttemptRow]  # In the order of writing.
    run_counts: dict[str, int]
    requests: dict[str, int] = field(default_factory=dict)  # Each key's last version.
    durable_jobs: list[DurableJob] = field(default_factory=list)
    faults: Counter = field(default_factory=Counter)
    absences: list[Absence] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    pauses: list[tuple[float, float]] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def read_jobs(cursor):
    cursor.execute(
        "SELECT id, status, attempts, max_attempts, result, payload, schedule_name, "
        "scheduled_for, skipped_until FROM django_cron_jobs_job "
        "WHERE name NOT LIKE 'durable%' ORDER BY id"
    )
    return [
        JobRow(
            *plain,
            result=result and (json.loads(result) or "").partition(" ")[0],
            serial=json.loads(payload).get("serial"),
            account=json.loads(payload).get("account"),
            key=json.loads(payload).get("key"),
            version=json.loads(payload).get("version"),
            schedule=schedule,
            scheduled_for=_seconds(first),
            skipped_until=_seconds(last),
        )
        for *plain, result, payload, schedule, first, last in cursor.fetchall()
    ]


def read_attempts(cursor):
    cursor.execute(
        "SELECT job_id, number, worker, outcome, started_at, finished_at "
        "FROM django_cron_jobs_jobattempt WHERE job_id IN "
        "(SELECT id FROM django_cron_jobs_job WHERE name NOT LIKE 'durable%') ORDER BY id"
    )
    return [
        # A worker is named host:pid:random.
        AttemptRow(
            job,
            number,
            int(worker.split(":")[-2]),
            outcome,
            started_at is not None,
            _seconds(ended),
            _seconds(started_at),
        )
        for job, number, worker, outcome, started_at, ended in cursor.fetchall()
    ]


def read_durable_jobs(cursor):
    counts = defaultdict(Counter)
    cursor.execute("SELECT job, label FROM chaos_count")
    for job, label in cursor.fetchall():
        counts[job][label] += 1
    cursor.execute("SELECT id, name, status, parent_id, payload FROM django_cron_jobs_job")
    rows = cursor.fetchall()
    children = Counter(row[3] for row in rows)
    return [
        DurableJob(pk, name, status, counts[pk], children[pk])
        for pk, name, status, _, payload in rows
        if name.startswith("durable.") or json.loads(payload).get("counts")
    ]


def read_run_counts(cursor):
    cursor.execute(
        "SELECT name, run_count FROM django_cron_jobs_jobschedule "
        "JOIN django_cron_jobs_schedulestats ON schedule_id = id"
    )
    return dict(cursor.fetchall())


def _seconds(instant):
    return instant and instant.replace(tzinfo=instant.tzinfo or UTC).timestamp()
