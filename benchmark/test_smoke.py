import subprocess
import sys

import pytest

from .measures.versions import SHORTCUTS
from .project.without_shortcut import PATCHES
from .trial import CHECKOUT, TrialError, check_each_once


def test_a_smoke_run_drains_a_backlog_and_fires_schedules():
    command = [sys.executable, "-m", "benchmark", "--smoke", "drain", "firing"]
    run = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)

    # The command fails unless the ledger shows each job exactly once.
    assert run.returncode == 0, run.stderr
    rows = [line.strip("| ").split(" | ") for line in run.stdout.splitlines() if "|" in line]
    figures = {row[0]: float(row[2].split()[0].replace(",", "")) for row in rows[2:]}
    assert figures["Drain 40 empty jobs: ours"] > 0
    assert figures["Statements per job, with BEGIN and COMMIT: ours"] > 0
    assert "Fire 20 due schedules: ours" in figures


@pytest.mark.parametrize("ledger", [[0, 2], [0, 1, 1], [0, 1, 2, 2], [0, 1, 2, 3]])
def test_a_lost_repeated_or_unknown_job_voids_a_trial(ledger):
    with pytest.raises(TrialError):
        check_each_once(ledger, range(3))


@pytest.mark.parametrize("shortcut", SHORTCUTS)
def test_each_shortcut_can_be_switched_off(shortcut):
    with PATCHES[shortcut]:  # It raises if the name that it replaces has gone.
        pass
