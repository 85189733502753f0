"""`gather`, as the parent's own process runs it. family.py does the rest."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from django.db.models import QuerySet

from ...db.bulk import batches, id_in
from ...exceptions import ChildJobsFailed, InvalidStepError
from ...models import Job
from ...states import ACTIVE, AFTER_ITS_CHILDREN, StepKind
from ...util.text import abridged
from .family import SUCCEEDED
from .journal import Journal

MOST_CHILDREN = 100_000
MOST_GENERATIONS = 10


def gather(
    journal: Journal, name: str, make: Callable[[], object], *, check: bool
) -> QuerySet[Job]:
    saved = journal.begin(name, StepKind.GATHER)
    children = Job.objects.filter(parent=journal.context.claim.job_id, parent_step=name)
    if saved and saved.finished_at:
        return children.order_by("id")
    with journal.inside(name):
        position: Any = (
            saved.position if saved else {"count": _make_children(journal, name, make, children)}
        )
        count = position["count"]
        # A failure is remembered, so that a handler that has caught it takes the same branch again.
        if "failed" not in position:
            # Look on each resume, since a child may have been replayed after we were woken.
            if children.filter(status__in=ACTIVE).exists():
                journal.suspend(AFTER_ITS_CHILDREN)
            if check and (missing := count - children.filter(SUCCEEDED).count()):
                failed = list(children.exclude(SUCCEEDED).values_list("id", flat=True))
                position |= {"failed": failed, "missing": missing}
                journal.save(name, StepKind.GATHER, is_progress=False, position=position)
        if "failed" in position:
            share = f"{position['missing']:,} of the {count:,} children"
            message = f"{share} of the step {name!r} did not complete"
            raise ChildJobsFailed(
                message, children.filter(id_in(position["failed"])).order_by("id")
            )
        journal.finish(name, StepKind.GATHER, count, position={"count": count})
    journal.hand_back_if_stopping()
    return children.order_by("id")


def _make_children(
    journal: Journal, name: str, make: Callable[[], object], children: QuerySet[Job]
) -> int:
    context, made = journal.context, list[int]()
    _check_depth(name, context.claim.parent_id)
    with journal.transaction(name):
        # Jobs are inserted as children, since most will be. That spares each an UPDATE.
        context.gathering = {"parent_id": context.claim.job_id, "parent_step": name}, made
        try:
            ids = _ids_of(name, make(), made)
        finally:
            context.gathering = None
        for others in batches(set(made) - ids):
            Job.objects.filter(id_in(others)).update(parent=None, parent_step=None)
        if children.count() != len(ids):
            raise InvalidStepError.of(name, "it returned a job that was rolled back or deleted.")
        journal.save(name, StepKind.GATHER, position={"count": len(ids)})
    return len(ids)


def _ids_of(name: str, returned: object, made: list[int]) -> set[int]:
    """A generator is run here, so its jobs are added to `made` meanwhile."""
    if not isinstance(returned, Job | Iterable) or isinstance(returned, str):
        raise InvalidStepError.of(name, f"it returned {abridged(returned)}, and not new jobs.")
    jobs = [returned] if isinstance(returned, Job) else list(islice(returned, MOST_CHILDREN + 1))
    if len(jobs) > MOST_CHILDREN:
        raise InvalidStepError.of(name, f"it returned over {MOST_CHILDREN:,} jobs.")
    new = set(made)
    for job in jobs:
        if not isinstance(job, Job):
            raise InvalidStepError.of(name, f"it returned {abridged(job)}, which is not a job.")
        if not (job.created and job.pk in new):
            why = "it already had its unique key" if job.unique_key else "it was enqueued before"
            raise InvalidStepError.of(name, f"{job} is not a new job: {why}. No child was made.")
        if job.awaited_guard:
            problem = (
                "another job has its unique key, so it would be a successor. No child was made"
            )
            raise InvalidStepError.of(name, f"{job.name} cannot be a child: {problem}.")
    return {job.pk for job in jobs}


def _check_depth(name: str, ancestor: int | None) -> None:
    for _ in range(MOST_GENERATIONS):
        if ancestor is None:
            return
        ancestor = Job.objects.filter(pk=ancestor).values_list("parent_id", flat=True).first()
    raise InvalidStepError.of(name, f"children may be nested only {MOST_GENERATIONS} deep.")
