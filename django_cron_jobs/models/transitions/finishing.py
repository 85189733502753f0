"""How a job ends, or goes back to wait: by a report, a rescue, a cancel or its expiry."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Self

from django.db import DataError, NotSupportedError

from ...core import clock, retries
from ...core.runs import Report, Verdict
from ...core.states import ACTIVE, FINISHED, WAITING, Status
from ...db import bulk
from ...db.bulk import Row, batches
from ...db.transactions import PrimaryQuerySet, despite_deadlocks, write_transaction
from ..attempt import JobAttempt
from ..counters import HourlyTally, ScheduleStats
from . import events
from .claim_rows import CLAIM_COLUMNS, as_claim
from .owing import excusing_schedules

if TYPE_CHECKING:
    from ..job import Job  # noqa: F401


class Finishing(PrimaryQuerySet["Job"]):
    def held_by(self, worker: str) -> Self:
        return self.filter(status=Status.PROCESSING, worker=worker)

    def as_they_stand(self, *more: str) -> list[Row]:
        """Rows from which to make the claims on these jobs, for somebody else to end."""
        return list(self.values(*CLAIM_COLUMNS, "worker", "token", "started_at", *more))

    def finish(self, reports: Sequence[Report]) -> list[Verdict]:
        """processing -> whatever each report calls for.

        A report counts only while its job still carries the claim's token. So one that is
        late, or is sent again because a commit's answer was lost, gets no verdict. Nor does one
        whose job another transaction has locked, and that one can be sent again.
        """
        verdicts = []
        for batch in batches(reports, lambda report: report.size):
            verdicts += events.announce_verdicts(self._finish_somehow(batch))
        return verdicts

    def _finish_somehow(self, reports: Sequence[Report]) -> list[Verdict]:
        try:
            return self._finish_batch(reports)
        except (DataError, NotSupportedError):
            # Usually a character that the database's encoding lacks. No retry would ever help.
            if len(reports) > 1:
                return [verdict for each in reports for verdict in self._finish_somehow([each])]
            return self._finish_batch([report.in_ascii() for report in reports])

    def _finish_batch(self, reports: Sequence[Report]) -> list[Verdict]:
        with write_transaction(self.db):
            locked = self.lock_unless_busy().with_ids([report.claim.job_id for report in reports])
            rows = locked.values_list(
                "id", "token", "status", "cancel_requested", "schedule_id", named=True
            )
            held = {(row.id, row.token): row for row in rows if row.status == Status.PROCESSING}
            judged = [
                (row.schedule_id, retries.judge(report, cancel_requested=row.cancel_requested))
                for report in reports
                if (row := held.get(report.claim.key))
            ]
            return self._apply(judged)

    def cancel(self) -> int:
        """Waiting jobs -> cancelled. Running ones are flagged, for their workers to stop."""
        active = self.filter(status__in=ACTIVE)
        with excusing_schedules(active):
            return sum(
                despite_deadlocks(self.db, partial(active._cancel_batch, ids))
                for ids in batches(list(active.values_list("id", flat=True)))
            )

    def _cancel_batch(self, ids: Sequence[int]) -> int:
        with write_transaction(self.db):
            count = self.with_ids(ids).update(cancel_requested=True)  # That locks them.
            waiting = (
                self.whole_table().with_ids(ids).filter(cancel_requested=True, status__in=WAITING)
            )
            reports = [
                Report(as_claim(row), clock.now(), started_at=row["started_at"])
                for row in waiting.as_they_stand()
            ]
            verdicts = self._apply([(None, Verdict(each, Status.CANCELLED)) for each in reports])
        events.announce_verdicts(verdicts)
        return count

    def expire(self, now: datetime) -> list[Verdict]:
        """pending -> skipped, for those of these jobs whose `start_within` has run out."""
        with write_transaction(self.db):
            rows = self.filter(status=Status.PENDING, attempts=0).lock_unless_busy().as_they_stand()
            reports = [
                Report(claim, now) for claim in map(as_claim, rows) if claim.has_expired(now)
            ]
            verdicts = self._apply([(None, Verdict(each, Status.SKIPPED)) for each in reports])
        return events.announce_verdicts(verdicts)

    def _apply(self, judged: Sequence[tuple[int | None, Verdict]]) -> list[Verdict]:
        """Write verdicts, given with their schedules' ids, to locked jobs and to the counters."""
        verdicts = [verdict for _, verdict in judged]
        bulk.update(self, {verdict.report.claim.job_id: _changes(verdict) for verdict in verdicts})
        JobAttempt.objects.using(self.db).record(verdict.report for verdict in verdicts)
        ScheduleStats.objects.using(self.db).add(judged)
        HourlyTally.objects.using(self.db).add(verdicts)
        return verdicts


def _changes(verdict: Verdict) -> Row:
    report, failure = verdict.report, verdict.report.failure
    changes: Row = {"status": verdict.status, "started_at": report.started_at}
    changes |= {"live_output": None, "bucket": None}
    if report.progress:
        changes["progress"] = report.progress
    if verdict.status in FINISHED:
        changes["finished_at"] = report.finished_at
    if verdict.retry_at:
        changes["run_at"] = verdict.retry_at
    if verdict.refund:
        changes["attempts"] = max(0, report.claim.attempt - 1)
    if verdict.refund and report.started_at:
        changes["never_expires"] = True
    if verdict.status == Status.COMPLETED:
        changes.update(result=report.result, last_error="", error_type="", error_place="")
    elif verdict.status == Status.SKIPPED:
        changes["last_error"] = report.claim.why_expired
    elif failure:
        changes.update(
            last_error=failure.summary, error_type=failure.type, error_place=failure.place
        )
    return changes
