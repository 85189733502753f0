"""Recording how jobs ended. No report is dropped until it is written or overtaken."""

import math
import time
from collections import Counter
from collections.abc import Sequence

from django import db

from ..core import clock, logs
from ..core.runs import Report
from ..db.dialects import dialect_of
from ..models import Job

logger = logs.get_logger("worker")

_SHORTEST_PAUSE = 0.02
_LONG_LOCK = 2
_TRIES_TOGETHER = 2  # Then each report is tried alone, so that one cannot hold up the rest.
_TRIES_WHOLE = 6  # Then it may be shortened. Fewer could be a connection that keeps being cut.
_MOST_REFUSED = 2  # More than this are no coincidence, so claiming stops.
_SECONDS_PER_TICK = 0.25


class Completer:
    def __init__(self, worker: str) -> None:
        self.held: set[tuple[int, str]] = set()  # The claims that are not yet on record as ended.
        self.reports: list[Report] = []
        self.last_error: db.Error | None = None  # While the database refuses some report.
        self._worker = worker
        self._refusals: Counter[tuple[int, str]] = Counter()
        self._warned: set[tuple[int, str]] = set()
        self._last_batch_failed = False

    @property
    def is_stuck(self) -> bool:
        return self._last_batch_failed or len(self._refusals) > _MOST_REFUSED

    def record(self) -> None:
        """Write every report. What cannot be written is kept for the next call."""
        usual = [each for each in self.reports if self._refusals[each.claim.key] < _TRIES_TOGETHER]
        self._last_batch_failed = bool(usual)  # Until the database has answered.
        if usual:
            self._write(usual)
        self._last_batch_failed, until = False, time.monotonic() + _SECONDS_PER_TICK
        for key in sorted(self._refusals, key=self._refusals.__getitem__):
            [report] = [each for each in self.reports if each.claim.key == key]
            if not self._write_alone(report) or time.monotonic() > until:
                break

    def seconds_to_retry(self) -> float:
        """Most locks last a moment, so wait only as long as the report has waited already."""
        return max(_SHORTEST_PAUSE, min(map(_age, self.reports), default=math.inf))

    def _write_alone(self, report: Report) -> bool:
        """Whole, or else shorter: it may be past a limit on size, or on disk space."""
        key, short = report.claim.key, report.shortened()
        if self._is_taken(report):
            return True
        if self._refusals[key] < _TRIES_WHOLE:
            return False
        words = report.claim.name, report.claim.job_id, self.last_error
        if short is not report and self._is_taken(short):
            logger.warning("The result of job %s #%s is stored shorter: %s", *words)
            return True
        if key not in self._warned:
            self._warned.add(key)
            logger.error("The result of job %s #%s cannot be stored, and waits: %s", *words)
        return False

    def _is_taken(self, report: Report) -> bool:
        try:
            self._write([report])
        except db.Error as error:
            if dialect_of(Job.objects.all().db).is_lock_conflict(error):
                raise
            return False
        return True

    def _write(self, reports: Sequence[Report]) -> None:
        keys = {report.claim.key for report in reports}
        try:
            accepted = {verdict.report.claim.key for verdict in Job.objects.finish(reports)}
        except db.Error as error:
            self.last_error = error
            if not dialect_of(Job.objects.all().db).is_lock_conflict(error):
                self._refusals.update(keys)
            raise
        passed_over = [report for report in reports if report.claim.key not in accepted]
        # A claim that still stands was passed over because another transaction has its row.
        standing = self._standing(passed_over) if passed_over else set()
        for report in passed_over:
            self._explain(report, is_locked=report.claim.key in standing)
        settled = keys - standing
        self.reports = [report for report in self.reports if report.claim.key not in settled]
        self.held -= settled
        self._warned -= settled
        for key in keys & self._refusals.keys():
            del self._refusals[key]
        if not self._refusals:
            self.last_error = None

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
