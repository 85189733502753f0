"""Writing down what jobs report: their output while they run, and how they ended."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from django import db

from ..db.bulk import id_in
from ..db.dialects import dialect_of
from ..engine.jobs.finish import finish
from ..engine.jobs.save import save_live_output
from ..handlers.attempts import ClaimKey, LiveOutput, Report
from ..models import Job
from ..models.job import jobs_db
from ..states import Status
from ..util import clock, logs
from .pool.dispatcher import Dispatcher

logger = logs.get_logger("worker")

_SHORTEST_PAUSE = 0.02
_LONG_LOCK = 2
_TRIES_TOGETHER = 2  # Then each report is tried alone, so that one cannot hold up the rest.
_TRIES_WHOLE = 6  # Then it is shortened. Fewer failures could just be dropped connections.
_MOST_REFUSED = 2  # With more refused reports than this, the worker stops claiming.
_SECONDS_PER_TICK = 0.25
_LIVE_OUTPUT_INTERVAL = 1


class Completer:
    """Keeps each report until it is written, or its claim is lost."""

    def __init__(self, worker: str) -> None:
        self.held: set[ClaimKey] = set()  # Our claims whose end is not recorded yet.
        self.reports: list[Report] = []
        self.last_error: db.Error | None = None  # While the database refuses some report.
        self._worker = worker
        self._refusals: Counter[ClaimKey] = Counter()
        self._warned: set[ClaimKey] = set()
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
        """Back off for as long as the newest report has waited, since most locks are brief."""
        return max(_SHORTEST_PAUSE, min(map(_age, self.reports), default=math.inf))

    def _write_alone(self, report: Report) -> bool:
        """Write it whole or, failing that, shortened: it may exceed a size limit or the disk."""
        key, short = report.claim.key, report.shortened()
        if self._try_to_write(report):
            return True
        if self._refusals[key] < _TRIES_WHOLE:
            return False
        words = report.claim.name, report.claim.job_id, self.last_error
        if short is not report and self._try_to_write(short):
            logger.warning("The result of job %s #%s is stored shorter: %s", *words)
            return True
        if key not in self._warned:
            self._warned.add(key)
            logger.error("The result of job %s #%s cannot be stored, and waits: %s", *words)
        return False

    def _try_to_write(self, report: Report) -> bool:
        try:
            self._write([report])
        except db.Error as error:
            if dialect_of(jobs_db()).is_lock_conflict(error):
                raise
            return False
        return True

    def _write(self, reports: Sequence[Report]) -> None:
        keys = {report.claim.key for report in reports}
        try:
            accepted = {verdict.report.claim.key for verdict in finish(reports)}
        except db.Error as error:
            self.last_error = error
            if not dialect_of(jobs_db()).is_lock_conflict(error):
                self._refusals.update(keys)
            raise
        rejected = [report for report in reports if report.claim.key not in accepted]
        # If a rejected claim is still ours, another transaction has its row locked. Try it again.
        still_ours = self._still_ours(rejected) if rejected else set()
        for report in rejected:
            self._explain(report, is_locked=report.claim.key in still_ours)
        done = keys - still_ours
        self.reports = [report for report in self.reports if report.claim.key not in done]
        self.held -= done
        self._warned -= done
        for key in keys & self._refusals.keys():
            del self._refusals[key]
        if not self._refusals:
            self.last_error = None

    def _still_ours(self, reports: list[Report]) -> set[ClaimKey]:
        ids = [each.claim.job_id for each in reports]
        ours = Job.objects.filter(id_in(ids), status=Status.PROCESSING, worker=self._worker)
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


class LiveOutputWriter:
    """Writes at most once a second, for all of a worker's jobs together."""

    def __init__(self, pool: Dispatcher) -> None:
        self._pool = pool
        self._due_at = 0.0
        self._unwritten: dict[ClaimKey, LiveOutput] = {}

    @property
    def seconds_to_next(self) -> float:
        return self._due_at - time.monotonic() if self._pool.load else math.inf

    def write(self) -> None:
        if time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + _LIVE_OUTPUT_INTERVAL
            running, latest = self._pool.running, self._unwritten | self._pool.take_live_output()
            self._unwritten = {key: each for key, each in latest.items() if key in running}
            # Losing this write is harmless, and the next step reports a database that is down.
            with suppress(db.Error):
                for key in save_live_output(dict(self._unwritten)):
                    del self._unwritten[key]
