"""The due times that wait for their turn, under run-all or in a backfill."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

MOST_TURNS = 1000  # Of each kind.


class Turns(NamedTuple):
    """Each kind is oldest first, and regular times go before a backfill's."""

    regular: Sequence[datetime] = ()
    backfill: Sequence[datetime] = ()
    backfill_total: int | None = None  # Set until the job of its last time has had its turn.

    @classmethod
    def read(cls, stored: Any, backfill_total: int | None) -> Turns:
        if not stored:
            return cls((), (), backfill_total)
        try:
            regular, backfill = ([*map(datetime.fromisoformat, each)] for each in stored)
        except (TypeError, ValueError):  # Damaged by SQL.
            return cls()
        return cls(regular, backfill, backfill_total)

    def as_columns(self) -> dict[str, Any]:
        kinds = [[due.isoformat() for due in kind] for kind in (self.regular, self.backfill)]
        return {
            "waiting_times": kinds if any(kinds) else None,
            "backfill_total": self.backfill_total,
        }

    def with_regular(self, times: Sequence[datetime], most: int) -> tuple[Turns, list[datetime]]:
        """Also returns the oldest, if there is no room for them."""
        waiting = [*self.regular, *times]
        return self._replace(regular=waiting[-most:]), waiting[:-most]

    def with_backfill(self, times: Sequence[datetime]) -> Turns:
        total = (self.backfill_total or 0) + len(times)
        return self._replace(backfill=sorted([*self.backfill, *times]), backfill_total=total)

    def take(self, *, is_paused: bool) -> tuple[datetime | None, Turns]:
        """The next time, and the rest."""
        total = self.backfill_total if self.backfill else None
        if self.regular and not is_paused:
            return self.regular[0], Turns(self.regular[1:], self.backfill, total)
        return next(iter(self.backfill), None), Turns(self.regular, self.backfill[1:], total)
