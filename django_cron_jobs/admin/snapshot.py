"""The page snapshot: a hidden field that tells an action what the operator's page showed.

A page may be minutes old when its button is pressed. A view takes a `Snapshot`, the template puts
it in the form with `{% cron_jobs_snapshot %}`, and the action reads it back. The action can then
leave out rows that the operator never saw, and ask `changed` which values are no longer the same.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.core import signing
from django.core.exceptions import BadRequest
from django.db.models import Max
from django.utils.html import format_html

from ..db.bulk import id_in
from ..handlers.payloads import canonical
from ..models import Job
from ..monitoring import stats
from ..util import clock

FIELD = "snapshot"


@dataclass
class Snapshot:
    """Each part is optional, and one that is absent restricts nothing."""

    digests: dict[str, str] = field(default_factory=dict)  # Of the values shown, by name.
    row_ids: Sequence[int] = ()  # Every row of a list, unless there are too many to count.
    newest_row_id: int | None = None  # Stands in for `row_ids` when there are too many.
    cutoff_id: int | None = None  # The list looked only at jobs with a greater id.
    finished_by: str | None = None  # The page showed no job that finished after this time.
    newest_job_id: int | None = None  # Lets "Run now" detect a run made since the page was shown.

    @classmethod
    def of(cls, **values: Any) -> Snapshot:
        """For a page that shows these values, and may have a "Run now" button."""
        return cls(newest_job_id=_newest_id(Job)).showing(**values)

    @classmethod
    def of_list(cls, changelist: Any) -> Snapshot:
        snapshot, model = cls.of(), changelist.opts.concrete_model
        ids = getattr(changelist.paginator, "ids", None)
        if ids is None:
            ids = list(changelist.queryset.values_list("pk", flat=True)[: stats.MOST_COUNTED + 1])
        snapshot.row_ids = ids if len(ids) <= stats.MOST_COUNTED else ()
        snapshot.newest_row_id = snapshot.newest_job_id if model is Job else _newest_id(model)
        snapshot.cutoff_id = getattr(changelist, "cutoff_id", None) or 0
        # For dead letters, use the latest failure, since this host's clock may differ from the
        # workers' clocks.
        failures = stats.unresolved_dead_letters().values_list("finished_at", flat=True)
        is_dlq = changelist.opts.proxy and "show" not in changelist.params
        snapshot.finished_by = ((is_dlq and failures.last()) or clock.now()).isoformat()
        return snapshot

    @classmethod
    def read(cls, posted: Mapping[str, Any]) -> Snapshot:
        """The field is signed, so its contents need no validation."""
        try:
            return cls(**_signer().unsign_object(posted[FIELD])) if FIELD in posted else cls()
        except signing.BadSignature:
            raise BadRequest("The page's snapshot is damaged. Load the page again.") from None

    def as_hidden_field(self) -> str:
        value = _signer().sign_object(vars(self), compress=True)
        return format_html('<input type="hidden" name="{}" value="{}">', FIELD, value)

    def showing(self, **values: Any) -> Snapshot:
        """Record that the page shows these values. Only digests are kept, as some are secret."""
        self.digests |= {name: _digest(value) for name, value in values.items()}
        return self

    def showed(self, name: str, value: Any) -> bool:
        return self.digests.get(name) == _digest(value)

    def changed(self, **values: Any) -> list[str]:
        """The names of those of these values that the page showed differently."""
        recorded = [name for name in values if name in self.digests]
        return [name for name in recorded if not self.showed(name, values[name])]

    def restrict(self, rows: Any) -> Any:
        """Leave out the rows that arrived, and the jobs that finished, after the page was shown."""
        if self.finished_by and issubclass(rows.model, Job):
            rows = rows.exclude(finished_at__gt=self.finished_by)
        if self.row_ids:
            return rows.filter(id_in(self.row_ids))
        return rows if self.newest_row_id is None else rows.filter(pk__lte=self.newest_row_id)


def _signer() -> signing.Signer:
    return signing.Signer(salt=__name__)


def _newest_id(model: Any) -> int:
    return model.objects.aggregate(id=Max("id"))["id"] or 0


def _digest(value: Any) -> str:
    """Text is normalised, so that a field that the browser sends back unedited still matches."""
    if isinstance(value, str):
        value = value.replace("\r\n", "\n").strip() or None
    return _signer().signature(canonical(value))[:16]  # Keyed, so that no guess can be checked.
