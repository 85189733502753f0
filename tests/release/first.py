"""The package as it was first released, from this repository's history."""

import subprocess

from tests.fleet import ROOT

COMMIT = "a57490d"


def extract_release(folder):
    """Returns `folder`, for the import path."""
    folder.mkdir(exist_ok=True)
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder, "django_cron_jobs"], input=archive, check=True)
    return folder
