"""The previous release of the package, from this repository's history."""

import subprocess
from pathlib import Path

COMMIT = "4b1ce60"


def extract_release(folder):
    """Returns `folder`, for the import path."""
    folder.mkdir(exist_ok=True)
    command = ["git", "archive", COMMIT, "django_cron_jobs"]
    archive = subprocess.check_output(command, cwd=Path(__file__).parent.parent)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder
