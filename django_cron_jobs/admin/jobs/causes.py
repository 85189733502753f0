"""Unresolved dead letters, grouped by what went wrong: the job, the exception, and its message."""

import re
from collections import defaultdict
from functools import lru_cache
from typing import Any, NamedTuple

from django.db.models.functions import Left
from django.utils.crypto import salted_hmac

from ...db.bulk import id_in
from ...models import Job
from ...models.job import JobQuerySet
from ...monitoring import masked, stats

CAUSE = ("name", "error_type", "error_place")
MAX_GROUPED = stats.MOST_COUNTED
MAX_CAUSES = 25
MAX_MESSAGES = 6  # Groups for one cause. Rarer messages share one more, so other causes still fit.
_COMPARED = 500  # How many characters of each message are read.
_STATUS_OR_ID = re.compile(
    r"((?:^(?=[45][0-9]{2}$)|(?:status|code|http(?:/[0-9.]+)?|error|errno|signal|response|returned|answered)\W{1,3})"
    r"[0-9]{1,3}\b)|\S+@\S+|(?<![\w-])[\w-]*[0-9][\w.-]*",
    re.IGNORECASE,
)


class Causes(NamedTuple):
    groups: list[dict[str, Any]]  # The largest first.
    has_more: bool
    is_sampled: bool  # Whether only the newest MAX_GROUPED were counted.


@lru_cache(maxsize=1024)
def kind_of(message: str) -> str:
    """A hash that is the same for messages that differ only in ids, addresses and amounts."""
    kind, colon, rest = message[:_COMPARED].partition(": ")
    without_ids = _STATUS_OR_ID.sub(lambda match: match[1] or "#", rest if colon else kind)
    # Keyed, so that the hash in a page cannot be used to check a guess at a secret.
    return salted_hmac(__name__, without_ids[: _COMPARED // 2], algorithm="sha256").hexdigest()[:8]


def with_messages(letters: JobQuerySet, kinds: str) -> JobQuerySet:
    """Filter by one hash from `kind_of`. "-a.b" instead means every hash but a and b."""
    listed, is_wanted = kinds.removeprefix("-").split("."), not kinds.startswith("-")
    rows = letters.order_by().values_list("id", Left("last_error", _COMPARED))
    return letters.filter(
        id_in([pk for pk, message in rows if (kind_of(message) in listed) == is_wanted])
    )


def newest_first() -> list[str]:
    """The ordering, newest first, that the index of unresolved dead letters can serve."""
    return [f"-{column}" for column in stats.unresolved_dead_letters().query.order_by]


def causes(letters: JobQuerySet, *, only: str = "") -> Causes:
    newest = letters.unresolved().order_by(*newest_first())
    rows = list(newest.values_list("id", Left("last_error", _COMPARED), *CAUSE)[: MAX_GROUPED + 1])
    by_cause: dict[Any, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for pk, message, *cause in rows[:MAX_GROUPED]:
        by_cause[tuple(cause)][kind_of(message)].append(pk)

    groups: list[dict[str, Any]] = []
    places = {row[0]: place for place, row in enumerate(rows)}
    for cause, by_kind in by_cause.items():
        kinds = sorted(by_kind, key=lambda kind: -len(by_kind[kind]))
        parts = {kind: by_kind[kind] for kind in kinds[:MAX_MESSAGES]}
        if rare := [pk for kind in kinds[MAX_MESSAGES:] for pk in by_kind[kind]]:
            parts[f"-{'.'.join(parts)}"] = sorted(rare, key=places.__getitem__)
        for kind, ids in parts.items():
            if only in ("", kind):
                group = dict(zip(CAUSE, cause, strict=True), message=kind, is_split=len(parts) > 1)
                variety = len(kinds) - MAX_MESSAGES if kind.startswith("-") else 1
                groups.append(dict(group, count=len(ids), ends=(ids[0], ids[-1]), variety=variety))
    groups.sort(key=lambda group: (-group["count"], -group["ends"][0]))
    _add_samples(groups[:MAX_CAUSES])
    return Causes(groups[:MAX_CAUSES], len(groups) > MAX_CAUSES, len(rows) > MAX_GROUPED)


def _add_samples(groups: list[dict[str, Any]]) -> None:
    ends = Job.objects.filter(id_in([pk for group in groups for pk in group["ends"]]))
    shown = masked.jobs(ends.only("finished_at", "last_error"))
    found = {job.pk: (job.finished_at, job.last_error) for job in shown}
    for group in groups:
        group["sample_id"], oldest = group["ends"]
        group["last"], group["sample"] = found.get(group["sample_id"], (None, ""))
        group["first"] = found.get(oldest, [None])[0]
