"""Jobs and attempts as they may be shown. Every page, document and command reads them through this.

Workers mask what they store, but results are stored whole, and so were older releases' rows.
"""

from collections.abc import Iterable

from django.db.models import TextField
from django.db.models.functions import Cast

from ..db.bulk import id_in
from ..handlers import registry
from ..models import Job, JobAttempt
from ..util.masking import NO_SECRETS, Secrets, secrets_of_json

_TEXTS = ("last_error", "unique_key", "live_output", "current_step")
_VALUES = ("progress", "result", "meta")
COLUMNS = _TEXTS + _VALUES


def jobs(rows: Iterable[Job]) -> list[Job]:
    """Mask the loaded columns of these jobs in place, except the payload, in at most one query."""
    rows = list(rows)
    # Only a job that has something to mask has its payload read.
    unmasked = [job for job in rows if not vars(job).get("is_masked")]
    fresh = [job for job in unmasked if any(map(vars(job).get, COLUMNS))]
    secrets = secrets_by_id([job.pk for job in fresh])
    for job in fresh:
        own, loaded = secrets.get(job.pk, NO_SECRETS), vars(job)
        for name in filter(loaded.get, _TEXTS):
            loaded[name] = own.hide(loaded[name], is_excerpt=name == "live_output")
        for name in filter(loaded.get, _VALUES):
            loaded[name] = own.mask(loaded[name])
        loaded["is_masked"] = True
        job.mark_unchanged(COLUMNS)  # So that `save` never writes the stars.
    return rows


def job(row: Job) -> Job:
    return jobs([row])[0]


def attempts(rows: Iterable[JobAttempt]) -> list[JobAttempt]:
    rows = list(rows)
    secrets = secrets_by_id({each.job_id for each in rows if each.error or each.output})
    for each in rows:
        own = secrets.get(each.job_id, NO_SECRETS)
        each.error, each.output = own.hide(each.error), own.hide(each.output, is_excerpt=True)
    return rows


def secrets_by_id(ids: Iterable[int]) -> dict[int, Secrets]:
    if not (ids := list(ids)):
        return {}
    rows = Job.objects.filter(id_in(ids)).values_list(
        "id", "name", *(Cast(each, TextField()) for each in ("payload", "meta"))
    )
    return {
        pk: registry.secrets_of(name, payload) | secrets_of_json(meta)
        for pk, name, payload, meta in rows
    }
