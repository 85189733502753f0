"""Each of the checker's rules can fail."""

from collections import Counter
from dataclasses import replace

import pytest

from . import checker
from .evidence import (
    Absence,
    AttemptRow,
    Claim,
    DurableJob,
    Evidence,
    Execution,
    JobRow,
    Sample,
    Watch,
)

A, B = 100, 200  # Two workers.


@pytest.fixture
def evidence():
    """A drill with several faults, in which every rule held. Job n is `evidence.jobs[n]`."""
    return Evidence(
        enqueued={0: 10, 1: 11, 2: 12},
        # Due at 11 if it was created in time, and then at 16, 21, 26 and 31.
        watches={"tick": Watch(5, 1, created_after=10.9, created_by=11.1, in_force_until=32)},
        jobs=[
            JobRow(0, "completed", 2, 3, "second", serial=10),  # Rescued from a frozen worker.
            JobRow(1, "failed", 1, 1, serial=11),  # Interrupted on its only attempt.
            JobRow(2, "completed", 1, 3, "at last", serial=12, account=7),  # Refunded twice.
            JobRow(3, "completed", 1, 3, "at 16", schedule="tick", scheduled_for=16),
            JobRow(4, "skipped", schedule="tick", scheduled_for=21, skipped_until=26),
            JobRow(5, "failed", 1, 1, schedule="tick", scheduled_for=31),
        ],
        executions=[
            Execution("first", 0, 1, A, "returned"),
            Execution("second", 0, 2, B, "returned"),
            Execution("only", 1, 1, A),
            Execution("prefetched", 2, 1, A, "returned"),
            Execution("interrupted", 2, 1, A),
            Execution("at last", 2, 1, B, "returned"),
            Execution("at 16", 3, 1, A, "returned"),
            Execution("at 31", 5, 1, B, "raised"),
        ],
        attempts=[
            AttemptRow(0, 1, A, "lost"),
            AttemptRow(0, 2, B, "completed"),
            AttemptRow(1, 1, A, "interrupted"),
            AttemptRow(2, 1, A, "lost", is_known_to_have_begun=False),
            AttemptRow(2, 1, A, "interrupted"),
            AttemptRow(2, 1, B, "completed"),
            AttemptRow(3, 1, A, "completed"),
            AttemptRow(5, 1, B, "failed"),
        ],
        run_counts={"tick": 2},
        durable_jobs=[
            DurableJob(6, "durable.parent", "completed", Counter(["last"]), children=3),
            DurableJob(7, "chaos", "failed", Counter(["0"])),
        ],
        absences=[Absence(A, since=0, until=5)],
        claims=[Claim(2, since=at, until=at + 0.01) for at in (1, 1.1, 1.2, 1.3, 1.4, 1.5, 2)],
        pauses=[(2.005, 9)],
        samples=[Sample(A, 70, 2), Sample(B, 200, 1), Sample(A, 90, 3)],
    )


def change(record, **values):
    vars(record).update(values)


def overlap_under_one_key(evidence):
    for job, attempt, start in (0, 1, 1), (1, 2, 2):
        change(evidence.jobs[job], key="book")
        change(evidence.attempts[attempt], started_at=start, finished_at=3)


# For each rule, ways to break it.
DAMAGE = {
    checker.the_last_request_of_each_key_is_served: {
        "dropped": lambda evidence: evidence.requests.update(book=2),
    },
    checker.two_jobs_of_one_key_never_run_together: {"overlap": overlap_under_one_key},
    checker.nothing_of_an_ended_attempt_still_runs: {
        "late write": lambda evidence: change(evidence.executions[1], left_running_at=1),
    },
    checker.no_job_is_lost: {
        "row gone": lambda evidence: evidence.jobs.pop(1),
        "id reused": lambda evidence: change(evidence.jobs[1], serial=99),
    },
    checker.every_job_comes_to_an_end: {
        "left processing": lambda evidence: change(evidence.jobs[1], status="processing"),
        "left waiting": lambda evidence: change(evidence.jobs[5], status="pending"),
        "enqueued job skipped": lambda evidence: change(evidence.jobs[1], status="skipped"),
    },
    checker.a_job_fails_when_its_attempts_are_spent: {
        "gave up early": lambda evidence: change(evidence.jobs[5], max_attempts=2),
        "went on too long": lambda evidence: change(evidence.jobs[0], attempts=4),
    },
    checker.no_single_attempt_job_runs_twice: {
        "ran again": lambda evidence: evidence.executions.append(Execution("again", 1, 1, B)),
    },
    checker.every_execution_has_its_attempt_row: {
        "refund unrecorded": lambda evidence: evidence.attempts.pop(3),
        "row of another worker": lambda evidence: change(evidence.attempts[0], supervisor=B),
    },
    checker.every_recorded_ending_happened: {
        "never returned": lambda evidence: change(evidence.executions[1], ending=None),
        "never ran": lambda evidence: evidence.executions.pop(),
    },
    checker.each_counted_attempt_has_one_row: {
        "finished twice": lambda evidence: evidence.attempts.insert(
            1, AttemptRow(0, 1, A, "failed")
        ),
        "not refunded": lambda evidence: change(evidence.jobs[2], attempts=2),
    },
    checker.the_last_execution_decides: {
        "late result": lambda evidence: change(evidence.jobs[0], result="first"),
        "refunded result": lambda evidence: change(evidence.jobs[2], result="prefetched"),
        "ran after completing": lambda evidence: evidence.executions.append(
            Execution("late", 0, 3, A)
        ),
        "completion undone": lambda evidence: change(evidence.jobs[0], status="failed"),
    },
    checker.no_limit_is_exceeded: {
        "three at once": lambda evidence: [
            change(row, started_at=1, finished_at=2) for row in evidence.attempts[3:6]
        ],
        "seven in a second": lambda evidence: evidence.claims.append(Claim(2, 1.05, 1.06)),
    },
    checker.nothing_is_claimed_from_a_paused_queue: {
        "claimed": lambda evidence: evidence.claims.append(Claim(2, 5, 5.1)),
    },
    checker.no_due_time_has_two_jobs: {
        "fired twice": lambda evidence: evidence.jobs.append(replace(evidence.jobs[3], id=6)),
    },
    checker.every_due_time_is_run_or_skipped: {
        "first missing": lambda evidence: evidence.jobs.pop(3),
        "last missing": lambda evidence: evidence.jobs.pop(5),
        "skip too short": lambda evidence: change(evidence.jobs[4], skipped_until=21),
    },
    checker.a_skipped_time_has_no_other_row: {
        "run and skipped": lambda evidence: change(evidence.jobs[4], skipped_until=31),
        "skipped twice": lambda evidence: evidence.jobs.append(replace(evidence.jobs[4], id=6)),
    },
    checker.schedules_fire_only_at_due_times: {
        "between due times": lambda evidence: change(evidence.jobs[3], scheduled_for=16.5),
        "before it existed": lambda evidence: change(evidence.jobs[3], scheduled_for=6),
    },
    checker.waiting_times_all_run_in_order: {
        "skipped under run-all": lambda evidence: evidence.watches.update(
            tick=evidence.watches["tick"]._replace(runs_all=True)
        ),
        "backfilled backwards": lambda evidence: [
            change(evidence.jobs[n], scheduled_for=-n) for n in (3, 5)
        ],
    },
    checker.each_run_is_counted_once: {
        "counted twice": lambda evidence: evidence.run_counts.update(tick=3),
    },
    checker.each_atomic_write_happens_exactly_once: {
        "lost write": lambda evidence: evidence.durable_jobs[0].counts.clear(),
        "doubled write": lambda evidence: evidence.durable_jobs[1].counts.update(["0"]),
        "went on early": lambda evidence: evidence.durable_jobs[0].counts.update(["too early"]),
    },
    checker.every_parent_makes_its_children_once_and_ends: {
        "children made twice": lambda evidence: evidence.durable_jobs.append(
            evidence.durable_jobs[0]._replace(children=6)
        ),
    },
    checker.each_job_starts_clean: {
        "unclean start": lambda evidence: change(evidence.executions[0], started_unclean=True),
    },
    checker.a_live_worker_is_never_taken_for_dead: {
        "never absent": lambda evidence: evidence.absences.clear(),
        "long since back": lambda evidence: change(evidence.attempts[0], finished_at=9),
    },
    checker.supervisors_do_not_grow: {
        "grew": lambda evidence: evidence.samples.append(Sample(A, 140, 2)),
        "connections piled up": lambda evidence: evidence.samples.append(Sample(B, 200, 5)),
    },
    checker.the_drill_goes_as_planned: {
        "worker ended": lambda evidence: evidence.problems.append("worker 100 ended by itself"),
    },
}


def test_kept_promises_pass(evidence):
    assert checker.check(evidence) == {}


@pytest.mark.parametrize(
    ("rule", "damage"),
    [
        pytest.param(rule, damage, id=name)
        for rule in checker.RULES
        for name, damage in DAMAGE[rule].items()
    ],
)
def test_each_rule_can_fail(evidence, rule, damage):
    damage(evidence)
    assert rule.__name__ in checker.check(evidence)
