"""Finding jobs by number, by text, or by a value in their payloads.

No index can serve that on every database. So a search scans the newest jobs, a window at a time,
until it runs out of time, and reports where it stopped.
"""

import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db.models import TextField
from django.db.models.functions import Cast
from django.db.models.lookups import IContains
from django.utils.text import Truncator, smart_split, unescape_string_literal
from django.utils.translation import gettext as _

from ...db.bulk import id_in
from ...handlers.registry import masked_payload
from ...models import Job
from ...models.job import JobQuerySet
from ...monitoring import masked
from ...util.masking import STARS
from ...util.text import tidy

WINDOW = 20_000
SECONDS = 1.0
MOST_HITS = 1000
PAYLOAD_BATCH_SIZE = 100
_TEXT_FIELDS = ("name", "schedule_name", "unique_key", "last_error")


@dataclass
class Found:
    # Why each job matched, by id. For a match in a text column, `reason_in_text` says it later.
    reasons: dict[int, str] = field(default_factory=dict)
    cutoff_id: int | None = None  # The newest job that was not searched.


def job_number(search: str) -> int | None:
    match = re.fullmatch(r"#? ?([0-9]{1,18})", tidy(search))
    return int(match[1]) if match else None


def search(
    jobs: JobQuerySet,
    typed: str,
    in_text: Callable[[JobQuerySet], JobQuerySet],
    down_to: int | None,
) -> Found:
    """An action passes its page's cutoff as `down_to`, to repeat that search in full."""
    found, wanted, number = Found(), PayloadQuery(typed), job_number(typed)
    if number is not None and jobs.filter(pk=number).exists():
        found.reasons[number] = _("Its number")
    if number is not None and "#" in typed:
        return found
    until = time.monotonic() + SECONDS

    def has_done_enough() -> bool:
        return down_to is None and (time.monotonic() > until or len(found.reasons) > MOST_HITS)

    newest = Job.objects.order_by("-id").values_list("id", flat=True)
    top = jobs.order_by("-id").values_list("id", flat=True).first()
    while top and top > (down_to or 0):
        bottom = max(top - WINDOW, down_to or 0)
        window = jobs.filter(id__gt=bottom, id__lte=top).order_by("-id")
        for last_read, reasons in wanted.matches_in(window):
            found.reasons |= reasons
            if has_done_enough():
                bottom = last_read - 1 if last_read else bottom
                break
        if number is None:
            ids = list(in_text(window.filter(id__gt=bottom)).values_list("id", flat=True))
            for at in range(0, len(ids), PAYLOAD_BATCH_SIZE):
                batch = ids[at : at + PAYLOAD_BATCH_SIZE]
                found.reasons = dict.fromkeys(_still_matching(batch, typed), "") | found.reasons
                if down_to is None and time.monotonic() > until and batch[-1] != ids[-1]:
                    bottom = batch[-1] - 1
                    found.reasons = {pk: why for pk, why in found.reasons.items() if pk > bottom}
                    break
        top = newest.filter(id__lte=bottom).first()
        if has_done_enough():
            break
    found.cutoff_id = top
    return found


def _still_matching(ids: Sequence[int], typed: str) -> list[int]:
    """Of the jobs whose stored text matches, those that also match with their secrets masked."""
    words = [
        unescape_string_literal(word) if word[0] in "\"'" and word[0] == word[-1] else word
        for word in smart_split(typed.lower())
    ]

    def matches(job: Job, names: Sequence[str]) -> bool:
        texts = [(getattr(job, name) or "").lower() for name in names]
        return all(any(word in text for text in texts) for word in words)

    jobs = list(Job.objects.filter(id_in(ids)).only(*_TEXT_FIELDS))
    masked.jobs(job for job in jobs if not matches(job, ("name", "schedule_name")))
    return [job.pk for job in jobs if matches(job, _TEXT_FIELDS)]


def reason_in_text(job: Job, typed: str) -> str:
    words = [word.strip("\"'") for word in typed.lower().split()]
    for name in _TEXT_FIELDS:
        if any(word in (getattr(job, name) or "").lower() for word in words):
            return _("Its %(field)s") % {"field": getattr(Job, name).field.verbose_name}
    return ""


class PayloadQuery:
    """A search for `value` or `key=value`. It matches a whole value, or a whole word of one."""

    def __init__(self, typed: str) -> None:
        self._whole = _plain(typed)
        named = re.fullmatch(r"([\w\"'.*-]+) ?[=:] ?(.+)", tidy(typed))
        self._key, self._value = map(_plain, named.groups() if named else ("", typed))

    def matches_in(self, jobs: JobQuerySet) -> Iterator[tuple[int | None, dict[int, str]]]:
        """Yield each batch's last id, or None for the final batch, and its matches by id."""
        # Prefilter in SQL by letters and digits only: databases escape other characters in JSON.
        clue = max(re.findall(r"[a-z0-9]+", self._value), key=len, default="")
        candidates = jobs.filter(IContains(Cast("payload", TextField()), clue))
        rows = candidates.values_list("id", "name", "payload")
        while True:
            batch = list(rows[:PAYLOAD_BATCH_SIZE])
            reasons = {pk: reason for pk, *job in batch if (reason := self._find_in(*job))}
            if len(batch) < PAYLOAD_BATCH_SIZE:
                yield None, reasons
                return
            yield batch[-1][0], reasons
            rows = candidates.filter(id__lt=batch[-1][0]).values_list("id", "name", "payload")

    def _find_in(self, name: str, payload: Any) -> str:
        try:
            if next(self._places(payload, ()), None) is None:  # Skip masking, which is slow.
                return ""
            return next(self._places(masked_payload(name, payload), ()), "")
        except RecursionError:
            return ""

    def _places(self, value: Any, path: tuple[str, ...]) -> Iterator[str]:
        if isinstance(value, dict):
            for key, each in value.items():
                yield from self._places(each, (*path, key))
        elif isinstance(value, list):
            for each in value:
                yield from self._places(each, path)
        else:
            text = value if isinstance(value, str) else json.dumps(value)
            dotted = ".".join(path)
            is_under_key = f".{dotted.lower()}".endswith(f".{self._key}")
            wanted = self._value if self._key and is_under_key else self._whole
            if wanted != STARS and wanted in text.lower() and _has_word(text.lower(), wanted):
                yield f"{dotted} = {Truncator(text[:200]).chars(80)}"


def _has_word(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<!\w)(?<![0-9]\.){re.escape(word)}(?!\w|\.0*[1-9])", text))


def _plain(typed: str) -> str:
    return tidy(typed).strip("\"'“”‘’").lower()  # noqa: RUF001
