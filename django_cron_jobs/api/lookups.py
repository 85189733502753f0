"""Finding the schedule or the job that an operator has named, or saying why not."""

import reprlib

from django.core.exceptions import ObjectDoesNotExist

from ..core.states import Status
from ..core.text import UNSTORABLE
from ..core.values import MAX_NAME_LENGTH
from ..exceptions import did_you_mean
from ..models import Job, JobSchedule

_MOST_COMPARED = 2000


def schedule(typed: str) -> JobSchedule:
    name, hint = typed.strip(), ""
    if len(name) <= MAX_NAME_LENGTH and not UNSTORABLE.search(name):
        if found := JobSchedule.objects.select_related("stats").filter(name=name).first():
            return found
        names = JobSchedule.objects.order_by("name").values_list("name", flat=True)
        # The neighbours in the alphabet, which is everybody unless there are thousands.
        before, after = names.filter(name__lt=name).reverse(), names.filter(name__gt=name)
        hint = did_you_mean(name, [*before[:_MOST_COMPARED], *after[:_MOST_COMPARED]])
    raise ObjectDoesNotExist(f"There is no schedule {name[:MAX_NAME_LENGTH]!r}.{hint}")


def job(job_id: int) -> Job:
    found: Job | None = Job.objects.filter(pk=job_id).first()
    if found is None:
        raise ObjectDoesNotExist(f"There is no job {reprlib.repr(job_id)}.")
    return found


def why_not_in_the_dlq(job: Job) -> str:
    state = "resolved" if job.status == Status.FAILED else job.status
    return f"Job {job.pk} is not in the dead letter queue: it is {state}."
