"""The promises, as rules over a drill's evidence. Nothing here comes from the package.

A rule yields a sentence for each violation.
"""

import math
from collections import Counter, defaultdict
from itertools import pairwise

from .evidence import CHILDREN, ITEMS, MOST_RUNNING, MOST_STARTS_A_SECOND

RULES = []


def rule(function):
    RULES.append(function)
    return function


def check(evidence):
    """The violations of each rule that has any, by the rule's name."""
    found = {each.__name__: list(each(evidence)) for each in RULES}
    return {name: violations for name, violations in found.items() if violations}


# Jobs.


@rule
def no_job_is_lost(evidence):
    stored = {job.id: job.serial for job in evidence.jobs}
    for job_id, serial in evidence.enqueued.items():
        if stored.get(job_id) != serial:
            yield f"job {job_id} was enqueued, and is not in the table"


@rule
def every_job_comes_to_an_end(evidence):
    for job in evidence.jobs:
        endings = (
            ["completed", "failed"]
            + ["skipped"] * bool(job.schedule)
            + ["cancelled"] * bool(job.key)
        )
        if job.status not in endings:
            yield f"job {job.id} was left {job.status}"


@rule
def a_job_fails_when_its_attempts_are_spent(evidence):
    for job in evidence.jobs:
        gave_up_early = job.status == "failed" and job.attempts < job.max_attempts
        if gave_up_early or job.attempts > job.max_attempts:
            yield f"job {job.id} is {job.status} after {job.attempts} of {job.max_attempts}"


@rule
def no_single_attempt_job_runs_twice(evidence):
    runs = Counter(execution.job for execution in evidence.executions)
    for job in evidence.jobs:
        if job.max_attempts == 1 and runs[job.id] > 1:
            yield f"job {job.id} ran {runs[job.id]} times"


# Attempts.


@rule
def every_execution_has_its_attempt_row(evidence):
    unrecorded = Counter(map(_claim, evidence.executions)) - Counter(map(_claim, evidence.attempts))
    for job_id, number, supervisor in unrecorded:
        yield f"job {job_id} ran as attempt {number} under worker {supervisor}, with no row"


@rule
def every_recorded_ending_happened(evidence):
    outcomes = {"returned": "completed", "raised": "failed", "snoozed": "snoozed"}
    real = Counter((*_claim(each), outcomes.get(each.ending)) for each in evidence.executions)
    told = Counter((*_claim(row), row.outcome) for row in evidence.attempts)
    for job_id, number, _, outcome in told - real:
        if outcome in outcomes.values():
            yield f"attempt {number} of job {job_id} is on record as {outcome}, but never did so"


@rule
def each_counted_attempt_has_one_row(evidence):
    """No claim is finished twice, for example by its rescuer and then by its own late worker."""
    history = _grouped(evidence.attempts, "job")
    for job in evidence.jobs:
        numbers = [row.number for row in history[job.id] if not _is_refunded(row, job)]
        if numbers != list(range(1, job.attempts + 1)):
            yield f"job {job.id} counts {job.attempts} attempts, and has rows for {numbers}"


@rule
def the_last_execution_decides(evidence):
    """Last in the order of claims: a frozen child may begin after its successor has."""
    history, runs = _grouped(evidence.attempts, "job"), _grouped(evidence.executions, "job")
    for job in evidence.jobs:
        rows = history[job.id]
        completions = [row for row in rows if row.outcome == "completed"]
        if completions != (rows[-1:] if job.status == "completed" else []):
            yield f"job {job.id} is {job.status} after {[row.outcome for row in rows]}"
        elif job.status == "completed":
            last = max((run.number for run in runs[job.id]), default=None)
            claims = [_claim(row) for row in completions if row.number == last]
            if not any(run.id == job.result and _claim(run) in claims for run in runs[job.id]):
                yield f"job {job.id} has the result {job.result}, which is not its last run's"


@rule
def nothing_of_an_ended_attempt_still_runs(evidence):
    """This is promised only where the attempt's own worker has recorded it."""
    history = _grouped(evidence.attempts, "job")
    for run in filter(lambda each: each.left_running_at, evidence.executions):
        rows = [row for row in history[run.job] if _claim(row) == _claim(run)]
        ends = [math.inf if row.outcome == "lost" else row.finished_at for row in rows]
        if run.left_running_at > max(ends, default=math.inf) + CLOCK_ERROR:
            yield f"something of job {run.job} ran after attempt {run.number} had ended"


def _claim(record):
    return record.job, record.number, record.supervisor


def _is_refunded(row, job):
    if row.outcome == "interrupted":
        return job.max_attempts > 1
    return row.outcome == "snoozed" or (row.outcome == "lost" and not row.is_known_to_have_begun)


# Limits and pauses.

CLOCK_ERROR = 0.01  # Each worker has its own estimate of the database's clock.


@rule
def no_limit_is_exceeded(evidence):
    """An attempt counts until its end or its rescue, and a start is a claim."""
    accounts = {job.id: job.account for job in evidence.jobs}
    for account in set(accounts.values()) - {None}:
        begun = (row for row in evidence.attempts if row.started_at)
        rows = [row for row in begun if accounts.get(row.job) == account]
        for row in rows:
            instant = row.started_at + CLOCK_ERROR
            running = [
                each.job
                for each in rows
                if each.started_at <= row.started_at and instant < each.finished_at
            ]
            if len(running) > MOST_RUNNING:
                yield f"account {account} had the jobs {running} running at {row.started_at:.2f}"
        claims = [claim for claim in evidence.claims if accounts.get(claim.job) == account]
        for first in claims:
            end = first.since + 1 - CLOCK_ERROR
            started = [
                each.job for each in claims if first.since <= each.since and each.until < end
            ]
            if len(started) > MOST_STARTS_A_SECOND:
                yield f"account {account} started the jobs {started} in the second before {end:.2f}"


@rule
def nothing_is_claimed_from_a_paused_queue(evidence):
    for claim in evidence.claims:
        if any(since < claim.since and claim.until < until for since, until in evidence.pauses):
            yield f"job {claim.job} was claimed at {claim.since:.2f}, during a pause"


# Unique keys.


@rule
def the_last_request_of_each_key_is_served(evidence):
    served = {(job.key, job.version) for job in evidence.jobs if job.status == "completed"}
    for key, version in sorted(evidence.requests.items() - served):
        yield f"no job of the key {key!r} completed version {version}"


@rule
def two_jobs_of_one_key_never_run_together(evidence):
    keys = {job.id: job.key for job in evidence.jobs}
    begun = [row for row in evidence.attempts if row.started_at and keys.get(row.job)]
    begun.sort(key=lambda row: (keys[row.job], row.started_at))
    for one, following in pairwise(begun):
        is_same_key = one.job != following.job and keys[one.job] == keys[following.job]
        if is_same_key and following.started_at + CLOCK_ERROR < one.finished_at:
            yield f"job {following.job} began before job {one.job} had ended"


# Durable jobs.

_LOOP = [str(item) for item in range(ITEMS)]
WRITES = {
    "chaos": _LOOP,
    "durable.atomic": ["only"],
    "durable.steps": ["first", *_LOOP, "last"],
    "durable.parent": ["last"],  # It writes another if it goes on before its children have ended.
}


@rule
def each_atomic_write_happens_exactly_once(evidence):
    for job in evidence.durable_jobs:
        once = Counter(WRITES[job.name])
        if job.counts != once if job.status == "completed" else job.counts - once:
            yield f"job {job.id}, {job.name}, is {job.status} with the writes {dict(job.counts)}"


@rule
def every_parent_makes_its_children_once_and_ends(evidence):
    for job in filter(lambda each: each.name == "durable.parent", evidence.durable_jobs):
        if (job.status, job.children) != ("completed", CHILDREN):
            yield f"job {job.id} is {job.status}, with {job.children} children"


# Schedules.


@rule
def no_due_time_has_two_jobs(evidence):
    for name, instant, jobs, _ in due_times(evidence):
        if len(jobs) > 1:
            yield f"{name} at {instant} has the jobs {jobs}"


@rule
def every_due_time_is_run_or_skipped(evidence):
    for name, instant, jobs, skips in due_times(evidence):
        watch = evidence.watches[name]
        if not (jobs or skips or watch.created_after < instant <= watch.created_by):
            yield f"{name} at {instant} has neither a job nor a skip"


@rule
def a_skipped_time_has_no_other_row(evidence):
    for name, instant, jobs, skips in due_times(evidence):
        if skips and len(jobs + skips) > 1:
            yield f"{name} at {instant} has the skips {skips} and the jobs {jobs}"


@rule
def schedules_fire_only_at_due_times(evidence):
    for job in evidence.jobs:
        if watch := evidence.watches.get(job.schedule):
            first, last = _span(job)
            is_due_time = first % watch.period == last % watch.period == watch.offset
            if not (is_due_time and watch.due_after < first <= last):
                yield f"job {job.id} of {job.schedule} stands for {first} to {last}"


@rule
def waiting_times_all_run_in_order(evidence):
    """This covers a backfill's due times, and the regular ones under run-all."""
    by_schedule = _grouped(evidence.jobs, "schedule")
    for name, watch in evidence.watches.items():
        backfilled = [job for job in by_schedule[name] if job.scheduled_for <= watch.created_after]
        regular = [job for job in by_schedule[name] if job not in backfilled and watch.runs_all]
        for jobs in backfilled, regular:
            times = [job.scheduled_for for job in sorted(jobs, key=lambda job: job.id)]
            if times != sorted(times) or any(job.status == "skipped" for job in jobs):
                yield f"{name} has {[(job.scheduled_for, job.status) for job in jobs]}"


@rule
def each_run_is_counted_once(evidence):
    ended = Counter(job.schedule for job in evidence.jobs if job.status in ("completed", "failed"))
    for name in evidence.watches:
        if (counted := evidence.run_counts.get(name, 0)) != ended[name]:
            yield f"{name} counts {counted} runs, and had {ended[name]}"


def due_times(evidence):
    """(schedule, instant, ids of its jobs, ids of the skips that cover it) for each due time."""
    by_schedule = _grouped(evidence.jobs, "schedule")
    for name, watch in evidence.watches.items():
        rows = [(job, *_span(job)) for job in by_schedule[name]]
        end = max([watch.in_force_until, *(last for _, _, last in rows)])
        for instant in range(math.floor(watch.due_after) + 1, math.floor(end) + 1):
            if instant % watch.period == watch.offset:
                covering = [job for job, first, last in rows if first <= instant <= last]
                jobs = [job.id for job in covering if job.status != "skipped"]
                skips = [job.id for job in covering if job.status == "skipped"]
                yield name, instant, jobs, skips


def _span(job):
    return job.scheduled_for, job.skipped_until if job.status == "skipped" else job.scheduled_for


# Workers.

MOST_GROWTH = 60  # In MiB. It allows for claimed payloads, queued signals and allocator pools.
MOST_CONNECTIONS = 4  # Its own, the watchdog's copy of that, the listener's, and the alert mail's.


@rule
def each_job_starts_clean(evidence):
    for execution in evidence.executions:
        if execution.started_unclean:
            yield f"job {execution.job} found another job's leftovers in process {execution.pid}"


@rule
def a_live_worker_is_never_taken_for_dead(evidence):
    absences = _grouped(evidence.absences, "supervisor")
    for row in evidence.attempts:
        was_absent = (
            each.since <= row.finished_at <= each.until for each in absences[row.supervisor]
        )
        if row.outcome == "lost" and not any(was_absent):
            yield f"job {row.job} was rescued from worker {row.supervisor} at {row.finished_at:.1f}"


@rule
def supervisors_do_not_grow(evidence):
    for supervisor, samples in _grouped(evidence.samples, "supervisor").items():
        if (growth := max(each.megabytes for each in samples) - samples[0].megabytes) > MOST_GROWTH:
            yield f"worker {supervisor} grew by {growth:.0f} MiB"
        if (most := max(each.connections for each in samples)) > MOST_CONNECTIONS:
            yield f"worker {supervisor} had {most} connections"


# The drill itself.


@rule
def the_drill_goes_as_planned(evidence):
    """No worker ends unasked, the queue empties, and the faults take effect."""
    yield from evidence.problems


def _grouped(records, attribute):
    groups = defaultdict(list)
    for record in records:
        groups[getattr(record, attribute)].append(record)
    return groups
