"""The package as it was first released, from this repository's history."""

import subprocess

from tests.fleet import ROOT

COMMIT = "a57490d"


def extract_release(folder, paths=("django_cron_jobs",)):
    """Returns `folder`, for the import path."""
    folder.mkdir(exist_ok=True)
    archive = subprocess.check_output(["git", "archive", COMMIT, *paths], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder
