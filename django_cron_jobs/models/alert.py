from __future__ import annotations

from datetime import datetime
from typing import Any

from django.db import models

from ..db.transactions import PrimaryQuerySet
from .fields import ExactJSONField, UTCDateTimeField


class AlertQuerySet(PrimaryQuerySet["Alert"]):
    def swap(self, seen: Alert, **changes: Any) -> bool:
        """Change an alert unless another worker has since it was read. Returns whether we did."""
        if seen._state.adding:
            self.bulk_create([Alert(kind=seen.kind)], ignore_conflicts=True)
        unchanged = self.filter(kind=seen.kind, version=seen.version)
        changes["version"] = seen.version + 1
        if has_swapped := bool(unchanged.update(**changes)):
            vars(seen).update(changes)
            seen._state.adding = False
        return has_swapped

    def mark_mailed(self, kind: str, raised_at: datetime) -> None:
        self.filter(kind=kind, raised_at=raised_at).update(mail_again_at=None)


class Alert(models.Model):
    """What the fleet has already said about one kind of trouble."""

    kind = models.CharField(max_length=32, primary_key=True)
    subjects = ExactJSONField(default=list)  # What is in that trouble. Empty once it has cleared.
    # The names concerned, and those not yet mailed. The first release leaves it as it was, so it
    # counts only while it carries `raised_at`.
    details = ExactJSONField(null=True)
    raised_at = UTCDateTimeField(null=True)
    # Stays set until the mail has gone, so that any worker can make up for a failed delivery.
    mail_again_at = UTCDateTimeField(null=True)
    version = models.PositiveBigIntegerField(default=0)

    objects = AlertQuerySet.as_manager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"Alert about {self.kind}"

    @property
    def _current(self) -> dict[str, Any]:
        details = self.details or {}
        return details if details.get("raised_at") == str(self.raised_at) else {}

    @property
    def names(self) -> list[str] | None:
        """None if the first release has raised it, and so recorded only its subjects."""
        return self._current.get("names") if self.subjects else []

    @property
    def unmailed(self) -> list[str]:
        return self._current.get("unmailed", []) if self.subjects and self.mail_again_at else []

    @staticmethod
    def details_of(names: list[str], unmailed: list[str], raised_at: datetime | None) -> Any:
        waiting = set(unmailed)
        unmailed = [name for name in names if name in waiting]
        return (
            {"raised_at": str(raised_at), "names": names, "unmailed": unmailed} if names else None
        )
