"""A job's steps, children and progress, as every page, document and command shows them."""

from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Count, TextField
from django.db.models.functions import Cast, Length

from ..db.bulk import id_in
from ..models import Job, JobStep
from ..states import Status, StepKind
from ..util.masking import under_its_name
from . import masked

MOST_STEPS = 200
_LONGEST_RESULT = 20_000


class Step(NamedTuple):
    name: str
    kind: str
    result: Any
    started_at: datetime
    finished_at: datetime | None
    ends_at: datetime | None

    @property
    def duration(self) -> float | None:
        return (self.finished_at - self.started_at).total_seconds() if self.finished_at else None


class SavedWork(NamedTuple):
    steps: list[Step]  # The latest, oldest first.
    step_count: int
    state: Any

    def __bool__(self) -> bool:
        return bool(self.steps) or self.state is not None


def of(job: Job) -> SavedWork:
    rows = JobStep.objects.filter(job=job).exclude(kind=StepKind.ATOMIC)
    sizes = rows.order_by("-id").values_list("id", Length(Cast("result", TextField())))
    if not (latest := dict(sizes[:MOST_STEPS])):
        return SavedWork([], 0, None)
    latest.update(sizes.filter(kind=StepKind.CHECKPOINT))  # Its row may be older than all those.
    small = [pk for pk, size in latest.items() if (size or 0) <= _LONGEST_RESULT]
    results = dict(rows.filter(id_in(small)).values_list("id", "result"))
    secrets, steps = masked.secrets_by_id([job.pk])[job.pk], []
    for row in rows.filter(id_in(latest)).defer("result", "result_types").order_by("id"):
        result = results.get(row.pk, f"<{latest[row.pk] or 0:,} characters of JSON>")
        [shown] = secrets.mask(under_its_name(row.name, result)).values()
        times = row.started_at, row.finished_at, row.ends_at
        steps.append(Step(secrets.hide(row.name), row.kind, shown, *times))
    state = next((each.result for each in steps if not each.name), None)
    return SavedWork([each for each in steps if each.name], job.steps.count(), state)


def children_by_status(ids: Collection[int]) -> dict[int, dict[str, int]]:
    """For each of these jobs that has children, how many have each status."""
    found: dict[int, dict[str, int]] = {}
    gathers = JobStep.objects.filter(job__in=ids, kind=StepKind.GATHER)
    children = Job.objects.filter(parent__in=set(gathers.values_list("job", flat=True))).order_by()
    for parent, status, count in children.values_list("parent", "status").annotate(n=Count("*")):
        found.setdefault(parent, dict.fromkeys(Status.values, 0))[status] = count
    return found


def children_in_words(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in counts.items() if count)


def progress_in_words(stored: Any) -> str:
    """A job's stored progress as text, such as "3 of 10 invoices". Empty if there is none."""
    if not isinstance(stored, dict):
        return ""
    amounts = [stored.get(key) for key in ("done", "total")]
    numbers = [f"{each:,.12g}" for each in amounts if isinstance(each, int | float)]
    return f"{' of '.join(numbers)} {stored.get('message', '')}".strip()
