"""The short drill, and proof that each of the checker's rules can fail."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
from django.db import connection

from tests import servers
from tests.fleet import ROOT

from . import checker, plan, sabotage
from .evidence import Absence, AttemptRow, Claim, Evidence, Execution, JobRow, Sample, Watch


def test_the_short_drill_loses_nothing():
    database = "sqlite"
    if connection.vendor != "sqlite":
        kinds = {server: kind for kind, server in servers.KINDS.items()}
        database = kinds[servers.server_class(os.environ["DATABASE_URL"])]
    command = [sys.executable, "-m", "tests.chaos", database, "--short"]

    drill = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert drill.returncode == 0, drill.stdout + drill.stderr
    assert f"All {len(checker.RULES)} rules hold." in drill.stdout


def test_the_seed_decides_the_plan():
    first, again, other = (plan.draw(plan.SHORT, seed, on_server=True) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("safeguard", sabotage.EDITS)
def test_sabotage_changes_the_copy_alone(safeguard, tmp_path):
    name, _ = sabotage.EDITS[safeguard]
    original = ROOT / sabotage.PACKAGE / name
    before = original.read_text()

    copy = sabotage.copy_package(tmp_path, sabotage.EDITS[safeguard]) / sabotage.PACKAGE / name

    assert copy.read_text() != before == original.read_text()


def test_sabotage_that_finds_nothing_to_break_is_an_error(tmp_path):
    (tmp_path / "code.py").write_text("rewritten = True")
    with pytest.raises(sabotage.SabotageError, match="no longer contains 'guard'"):
        sabotage.replace(tmp_path / "code.py", {"guard": ""})


A, B = 100, 200  # Two workers.


@pytest.fixture
def night():
    """A bad night on which every promise was kept. Job n is `night.jobs[n]`."""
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
            Execution("claimed ahead", 2, 1, A, "returned"),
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
        absences=[Absence(A, since=0, until=5)],
        claims=[Claim(2, since=at, until=at + 0.01) for at in (1, 1.1, 1.2, 1.3, 1.4, 1.5, 2)],
        pauses=[(2.005, 9)],
        samples=[Sample(A, 70, 2), Sample(B, 200, 1), Sample(A, 90, 3)],
    )


def change(record, **values):
    vars(record).update(values)


# For each rule, ways to break it.
DAMAGE = {
    checker.no_job_is_lost: {
        "row gone": lambda night: night.jobs.pop(1),
        "id reused": lambda night: change(night.jobs[1], serial=99),
    },
    checker.every_job_comes_to_an_end: {
        "left processing": lambda night: change(night.jobs[1], status="processing"),
        "left waiting": lambda night: change(night.jobs[5], status="pending"),
        "enqueued job skipped": lambda night: change(night.jobs[1], status="skipped"),
    },
    checker.a_job_fails_when_its_attempts_are_spent: {
        "gave up early": lambda night: change(night.jobs[5], max_attempts=2),
        "went on too long": lambda night: change(night.jobs[0], attempts=4),
    },
    checker.no_single_attempt_job_runs_twice: {
        "ran again": lambda night: night.executions.append(Execution("again", 1, 1, B)),
    },
    checker.every_execution_has_its_attempt_row: {
        "refund unrecorded": lambda night: night.attempts.pop(3),
        "row of another worker": lambda night: change(night.attempts[0], supervisor=B),
    },
    checker.every_recorded_ending_happened: {
        "never returned": lambda night: change(night.executions[1], ending=None),
        "never ran": lambda night: night.executions.pop(),
    },
    checker.each_counted_attempt_has_one_row: {
        "finished twice": lambda night: night.attempts.insert(1, AttemptRow(0, 1, A, "failed")),
        "not refunded": lambda night: change(night.jobs[2], attempts=2),
    },
    checker.the_last_execution_decides: {
        "late result": lambda night: change(night.jobs[0], result="first"),
        "refunded result": lambda night: change(night.jobs[2], result="claimed ahead"),
        "ran after completing": lambda night: night.executions.append(Execution("late", 0, 3, A)),
        "completion undone": lambda night: change(night.jobs[0], status="failed"),
    },
    checker.no_limit_is_exceeded: {
        "three at once": lambda night: [
            change(row, started_at=1, finished_at=2) for row in night.attempts[3:6]
        ],
        "seven in a second": lambda night: night.claims.append(Claim(2, 1.05, 1.06)),
    },
    checker.nothing_is_claimed_from_a_paused_queue: {
        "claimed": lambda night: night.claims.append(Claim(2, 5, 5.1)),
    },
    checker.no_due_time_has_two_jobs: {
        "fired twice": lambda night: night.jobs.append(replace(night.jobs[3], id=6)),
    },
    checker.every_due_time_is_run_or_skipped: {
        "first missing": lambda night: night.jobs.pop(3),
        "last missing": lambda night: night.jobs.pop(5),
        "skip too short": lambda night: change(night.jobs[4], skipped_until=21),
    },
    checker.a_skipped_time_has_no_other_row: {
        "run and skipped": lambda night: change(night.jobs[4], skipped_until=31),
        "skipped twice": lambda night: night.jobs.append(replace(night.jobs[4], id=6)),
    },
    checker.schedules_fire_only_at_due_times: {
        "off the beat": lambda night: change(night.jobs[3], scheduled_for=16.5),
        "before it existed": lambda night: change(night.jobs[3], scheduled_for=6),
    },
    checker.waiting_times_all_run_in_order: {
        "skipped under run-all": lambda night: night.watches.update(
            tick=night.watches["tick"]._replace(runs_all=True)
        ),
        "backfilled backwards": lambda night: [
            change(night.jobs[n], scheduled_for=-n) for n in (3, 5)
        ],
    },
    checker.each_run_is_counted_once: {
        "counted twice": lambda night: night.run_counts.update(tick=3),
    },
    checker.each_job_starts_clean: {
        "met a mess": lambda night: change(night.executions[0], met_a_mess=True),
    },
    checker.a_live_worker_is_never_taken_for_dead: {
        "never absent": lambda night: night.absences.clear(),
        "long since back": lambda night: change(night.attempts[0], finished_at=9),
    },
    checker.supervisors_stay_flat: {
        "grew": lambda night: night.samples.append(Sample(A, 140, 2)),
        "connections piled up": lambda night: night.samples.append(Sample(B, 200, 5)),
    },
    checker.the_drill_goes_as_planned: {
        "worker fell": lambda night: night.mishaps.append("worker 100 ended by itself"),
    },
}


def test_kept_promises_pass(night):
    assert checker.check(night) == {}


@pytest.mark.parametrize(
    ("rule", "damage"),
    [
        pytest.param(rule, damage, id=name)
        for rule in checker.RULES
        for name, damage in DAMAGE[rule].items()
    ],
)
def test_each_rule_can_fail(night, rule, damage):
    damage(night)
    assert rule.__name__ in checker.check(night)
