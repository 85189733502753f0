"""The short drill, on the kind of database that DATABASE_URL names."""

import os
import shutil
import subprocess
import sys

import pytest
from django.db import connection

from tests import servers
from tests.fleet import ROOT

from . import checker, plan, sabotage

# For each safeguard, the rules of which at least one must fail without it.
DEPENDENT_RULES = {
    "swap": [checker.no_due_time_has_two_jobs, checker.a_skipped_time_has_no_other_row],
    "token": [checker.each_counted_attempt_has_one_row],
    "fence": [checker.each_atomic_write_happens_exactly_once],
    "limit": [checker.no_limit_is_exceeded],
    "pause": [checker.nothing_is_claimed_from_a_paused_queue],
}


def run_short_drill(*arguments):
    database = "sqlite"
    if connection.vendor != "sqlite":
        kinds = {server: kind for kind, server in servers.KINDS.items()}
        database = kinds[servers.server_class(os.environ["DATABASE_URL"])]
    command = [sys.executable, "-m", "chaos", database, "--short", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_the_short_drill_loses_nothing():
    drill = run_short_drill()

    assert drill.returncode == 0, drill.stdout + drill.stderr
    assert f"All {len(checker.RULES)} rules hold." in drill.stdout


@pytest.mark.sabotage
@pytest.mark.parametrize("safeguard", sabotage.FAULTS)
def test_the_drill_fails_without_a_safeguard(safeguard):
    drill = run_short_drill("--break", safeguard)

    names = [rule.__name__.replace("_", " ") for rule in DEPENDENT_RULES[safeguard]]
    assert any(f"VIOLATED: {name}" in drill.stdout for name in names), drill.stdout + drill.stderr
    assert drill.returncode == 1
    shutil.rmtree(drill.stdout.rpartition("The logs and the ledger are in ")[2].strip())


def test_the_seed_decides_the_plan():
    first, again, other = (plan.draw(plan.SHORT, seed, on_server=True) for seed in (1, 1, 2))
    assert first == again != other
