"""Recording how jobs ended. No report is dropped until it is written or overtaken."""

import math

from ..core import clock, logs
from ..core.runs import Report
from ..models import Job

logger = logs.get_logger("worker")

_SHORTEST_PAUSE = 0.02
_LONG_LOCK = 2


class Completer:
    def __init__(self, worker: str) -> None:
        self.is_stuck = False  # The database took none of the last reports.
        self.held: set[tuple[int, str]] = set()  # The claims that are not yet on record as ended.
        self._worker = worker
        self.reports: list[Report] = []
        self._warned: set[tuple[int, str]] = set()

    def record(self) -> None:
        """Write every report. What cannot be written is kept for the next call."""
        if not self.reports:
            return
        self.is_stuck = True  # Until the database has answered.
        accepted = {verdict.report.claim.key for verdict in Job.objects.finish(self.reports)}
        refused = [report for report in self.reports if report.claim.key not in accepted]
        # A claim that still stands was passed over because another transaction has its row.
        standing = self._standing(refused) if refused else set()
        for report in refused:
            self._explain(report, is_locked=report.claim.key in standing)
        self.held -= {report.claim.key for report in self.reports} - standing
        self.reports = [report for report in refused if report.claim.key in standing]
        self._warned &= standing
        self.is_stuck = False

    def seconds_to_retry(self) -> float:
        """Most locks last a moment, so wait only as long as the report has waited already."""
        return max(_SHORTEST_PAUSE, min(map(_age, self.reports), default=math.inf))

    def _standing(self, reports: list[Report]) -> set[tuple[int, str]]:
        ours = Job.objects.held_by(self._worker).with_ids([each.claim.job_id for each in reports])
        return set(ours.values_list("id", "token"))

    def _explain(self, report: Report, *, is_locked: bool) -> None:
        claim = report.claim
        if is_locked and _age(report) > _LONG_LOCK and claim.key not in self._warned:
            self._warned.add(claim.key)
            logger.warning(
                "Job %s #%s is locked by another transaction; its result waits",
                *(claim.name, claim.job_id),
            )
        elif report.outcome and not is_locked:
            logger.warning(
                "Job %s #%s attempt %s is on record already; this late report (%s) is dropped",
                *(claim.name, claim.job_id, claim.attempt, report.outcome),
            )


def _age(report: Report) -> float:
    return (clock.now() - report.finished_at).total_seconds()
