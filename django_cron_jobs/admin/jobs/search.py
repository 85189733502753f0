"""Finding jobs by number, or by parts of their text and their payloads.

No index can serve that on every database. So a search scans the newest jobs, a window at a time,
until it runs out of time, and reports where it stopped. SQL picks the candidates, and each is then
checked with its secrets masked.
"""

import json
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_, or_
from typing import Any, NamedTuple

from django.db.models import Q, TextField
from django.db.models.functions import Cast
from django.db.models.lookups import IContains
from django.utils.text import Truncator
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
TEXT_FIELDS = ("name", "schedule_name", "unique_key", "last_error")
_MOST_TERMS = 20
_MOST_CLUES = 3
CURLY_QUOTES = str.maketrans("\u201c\u201d\u201e\u2018\u2019", '"""\'\'')
_QUOTED = r""" "(?:\\.|[^"\\])*" | '[^']*'(?!\w) """
_TERM = re.compile(
    rf"""(?: (?P<key> {_QUOTED} | [\w.-]+ ) \s* [=:] (?!//) \s* \[? \s* )?
    (?P<value> {_QUOTED} | [^\s{{}}\[\],"]+ (?: ,[0-9]+ )* )""",
    re.VERBOSE,
)


@dataclass
class Found:
    reasons: dict[int, str] = field(default_factory=dict)  # Why each job matched, by id.
    cutoff_id: int | None = None  # The newest job that was not searched.


class Term(NamedTuple):
    """A word, a quoted phrase, or a key with its value. A job must match every term."""

    key: str
    value: str

    def is_in(self, text: str) -> bool:
        return self.key in text and self._has_value(text)

    def is_at(self, path: str, text: str) -> bool:
        is_under_key = f".{path}".endswith(f".{self.key}")
        return self._has_value(text) if is_under_key else self.is_in(text)

    def _has_value(self, text: str) -> bool:
        """A number matches only as a whole, so that 4711 finds neither 47110 nor 0.4711."""
        if self.value not in text or self.value == STARS:
            return False
        if not re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", self.value):
            return True
        whole = rf"(?<![0-9])(?<![0-9]\.){re.escape(self.value)}(?![0-9]|\.0*[1-9])"
        return bool(re.search(whole, text))

    def condition(self) -> Q:
        """True of at least the jobs that match. It has only what JSON stores unescaped."""
        clues = sorted(re.findall(r"[a-z0-9@._-]+", self.value), key=len)[-_MOST_CLUES:]
        spellings = [clues or [""]]
        if not clues and (rest := max(re.findall(r"\w+", self.value), key=len, default="")[1:]):
            # Not every database knows other scripts' cases. The first letter may be a capital.
            cases = {rest, rest.upper()}
            spellings = [[each] for each in cases | {json.dumps(each)[1:-1] for each in cases}]
        columns = [Cast(name, TextField()) for name in ("payload", *TEXT_FIELDS)]
        found = [
            reduce(and_, (Q(IContains(column, clue)) for clue in spelling))
            for column in columns
            for spelling in spellings
        ]
        return reduce(or_, found, Q(pk=read_id(self.value) or 0))


def terms(typed: str) -> list[Term]:
    """Reads words, `key=value`, and JSON as it is copied from a page, whole or in part."""
    text = tidy(typed).translate(CURLY_QUOTES)
    text = re.sub(r'"[^"]*"\s*:\s*(?=\{|\[\s*[]{])', " ", text)  # A key with no value of its own.
    found = [
        Term(_plain(each["key"] or ""), _plain(each["value"])) for each in _TERM.finditer(text)
    ]
    return [term for term in found if term.value.strip(":")][:_MOST_TERMS] or [
        Term("", text.lower())
    ]


def _plain(word: str) -> str:
    if re.fullmatch(_QUOTED, word, re.VERBOSE):
        try:
            word = tidy(json.loads(word))
        except ValueError:
            word = word[1:-1]
    return word.lower()


def read_id(typed: str) -> int | None:
    match = re.fullmatch(r"#? ?([0-9]{1,18})", tidy(typed))
    return int(match[1]) if match else None


def search(jobs: JobQuerySet, typed: str, down_to: int | None) -> Found:
    """An action passes its page's cutoff as `down_to`, to repeat that search in full."""
    found, wanted, number = Found(), terms(typed), read_id(typed)
    if number is not None and "#" in typed:
        return Found(_reasons(jobs.filter(pk=number), [Term("", str(number))]))
    numbers = [pk for term in wanted if (pk := read_id(term.value))]
    found.reasons = _reasons(jobs.filter(pk__in=numbers), wanted)  # However old they are.
    until = time.monotonic() + SECONDS

    def has_done_enough() -> bool:
        return down_to is None and (time.monotonic() > until or len(found.reasons) > MOST_HITS)

    candidates = jobs.filter(*(term.condition() for term in wanted)).order_by("-id")
    newest = Job.objects.order_by("-id").values_list("id", flat=True)
    top = jobs.order_by("-id").values_list("id", flat=True).first()
    while top and top > (down_to or 0):
        bottom = max(top - WINDOW, down_to or 0)
        ids = list(candidates.filter(id__gt=bottom, id__lte=top).values_list("id", flat=True))
        for at in range(0, len(ids), PAYLOAD_BATCH_SIZE):
            batch = ids[at : at + PAYLOAD_BATCH_SIZE]
            found.reasons |= _reasons(Job.objects.filter(id_in(batch)), wanted)
            if has_done_enough() and batch[-1] != ids[-1]:
                bottom = batch[-1] - 1
                break
        top = newest.filter(id__lte=bottom).first()
        if has_done_enough():
            break
    found.cutoff_id = top
    return found


def _reasons(jobs: JobQuerySet, wanted: Sequence[Term]) -> dict[int, str]:
    # Masking is slow, so only what matches as it is stored gets masked and checked again.
    likely = [job for job in jobs.only("payload", *TEXT_FIELDS) if _why(job, job.payload, wanted)]
    return {
        job.pk: why
        for job in masked.jobs(likely)
        if (why := _why(job, masked_payload(job.name, job.payload), wanted))
    }


def _why(job: Job, payload: Any, wanted: Sequence[Term]) -> str:
    """Where each term is in the job. It is empty unless they all are."""
    places = []
    for term in wanted:
        try:
            places.append(next(_places(job, payload, term)))
        except (StopIteration, RecursionError):
            return ""
    return ", ".join(dict.fromkeys(places))


def _places(job: Job, payload: Any, term: Term) -> Iterator[str]:
    if not term.key and read_id(term.value) == job.pk:
        yield _("Its number")
    for path, text in _values(payload, ""):
        if term.is_at(path.lower(), text.lower()):
            yield f"{path} = {Truncator(text[:200]).chars(80)}"
    for name in TEXT_FIELDS:
        if term.is_in((getattr(job, name) or "").lower()):
            yield _("Its %(field)s") % {"field": getattr(Job, name).field.verbose_name}


def _values(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _values(each, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for each in value:
            yield from _values(each, path)
    else:
        yield path, value if isinstance(value, str) else json.dumps(value)
