"""The workers' copy of the package, with one safeguard taken out if the drill is to fail."""

import shutil

from tests.fleet import ROOT

PACKAGE = "django_cron_jobs"

EDITS = {
    # Whoever has read a due time gets to fire it.
    "swap": (
        "models/transitions/firing.py",
        {".filter(next_run_at=old)": ""},
    ),
    # Any report finishes a job that is processing, no matter whose claim it is now.
    "token": (
        "models/transitions/finishing.py",
        {"{(row.id, row.token): row": "{row.id: row", "report.claim.key": "report.claim.job_id"},
    ),
    # Each claim counts only its own jobs against a limit.
    "limit": (
        "models/transitions/limiting.py",
        {"usage.room(bucket, _limit(claim.name))": "_limit(claim.name).running"},
    ),
    "pause": (
        "models/transitions/claimable.py",
        {" and not paused.covers(each.queue)": ""},
    ),
}


class SabotageError(Exception):
    pass


def copy_package(folder, edit=None):
    """Returns `folder`, for the import path. A copy is also safe from edits made meanwhile."""
    shutil.copytree(ROOT / PACKAGE, folder / PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
    if edit:
        name, replacements = edit
        replace(folder / PACKAGE / name, replacements)
    return folder


def replace(path, replacements):
    source = path.read_text()
    for old, new in replacements.items():
        if old not in source:
            raise SabotageError(f"{path.name} no longer contains {old!r}. Update {__file__}.")
        source = source.replace(old, new)
    path.write_text(source)
