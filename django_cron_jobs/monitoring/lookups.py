"""Look up the schedule or job that a user has named, for the API and the command line."""

import re
import reprlib

from django.core.exceptions import ObjectDoesNotExist
from django.db.models import QuerySet

from ..exceptions import did_you_mean
from ..models import Job, JobSchedule
from ..states import Status
from ..util.text import UNSTORABLE, tidy
from ..util.values import MAX_NAME_LENGTH

_MOST_COMPARED = 2000
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U000e00[0-9a-f]{2})")


def schedule(typed: str) -> JobSchedule:
    name, hint = typed.strip(), ""
    if len(name) <= MAX_NAME_LENGTH and not UNSTORABLE.search(name):
        for spelling in dict.fromkeys([name, tidy(name), _unescaped(name)]):
            if found := JobSchedule.objects.select_related("stats").filter(name=spelling).first():
                return found
        names = JobSchedule.objects.order_by("name").values_list("name", flat=True)
        # Suggest only from the alphabetically nearest names, so that a huge table stays cheap.
        before, after = names.filter(name__lt=name).reverse(), names.filter(name__gt=name)
        hint = did_you_mean(name, [*before[:_MOST_COMPARED], *after[:_MOST_COMPARED]])
    raise ObjectDoesNotExist(f"There is no schedule {name[:MAX_NAME_LENGTH]!r}.{hint}")


def _unescaped(shown: str) -> str:
    """Undo the escapes with which a name's invisible characters are displayed."""
    restored = _ESCAPE.sub(lambda match: chr(int(match[0][2:], 16)), shown)
    return shown if UNSTORABLE.search(restored) else restored


def job(job_id: int, among: QuerySet[Job] | None = None) -> Job:
    found: Job | None = (Job.objects if among is None else among).filter(pk=job_id).first()
    if found is None:
        raise ObjectDoesNotExist(f"There is no job {reprlib.repr(job_id)}.")
    return found


def why_not_in_the_dlq(job: Job) -> str:
    state = "resolved" if job.status == Status.FAILED else job.status
    return f"Job {job.pk} is not in the dead letter queue: it is {state}."
