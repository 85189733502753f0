"""Which schedules are late, and why. The rule is in engine/schedules/lateness.py."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Q, QuerySet, TextChoices
from django.utils.translation import gettext_lazy as _

from ..db.bulk import id_in
from ..engine.schedules.fire import OVERLAP
from ..engine.schedules.lateness import COLUMNS, COVERED_UNTIL, Lateness, schedule_ids_of
from ..engine.schedules.runs import guard_of, time_in_words
from ..handlers.attempts import EXPIRED
from ..models import Job, JobSchedule
from ..models.schedule import IS_ACTIVE
from ..states import ACTIVE, OnDayOff, Status
from ..util import clock, conf
from . import masked, stats, wait_reasons

_RUNS_EXAMINED = 10


class Cause(TextChoices):
    FAILED = "failed", _("its job failed")
    HUNG = "hung", _("its job is still running")
    WAITING = "waiting", _("its job is still waiting")
    EXPIRED = "expired", _("its job did not start in time")
    MISSED = "missed", _("no worker fired it")
    SKIPPED = "skipped", _("it was skipped for another job")


class Late(NamedTuple):
    since: datetime  # The earliest due time that has had no success.
    pk: int
    name: str


class LateSchedule(NamedTuple):
    schedule: JobSchedule
    since: datetime
    cause: Cause
    job: Job | None  # The job that holds its guard, or else the one that shows what happened.

    def __str__(self) -> str:
        detail = self.job and (
            wait_reasons.why_waiting(self.job) or masked.job(self.job).last_error
        )
        job = f" ({self.job}{': ' + detail if detail else ''})" if self.job else ""
        due = time_in_words(self.schedule, self.since)
        return f"no success for the time due at {due}, as {self.cause.label}{job}"

    @property
    def remedy(self) -> str:
        """What ends the lateness. A success of an earlier run does not."""
        sentences = [_("A success of that run, of a later one or of one by hand clears this.")]
        job = self.job if self.job and self.job.schedule_id == self.schedule.pk else None
        if job and job.status in ACTIVE:
            sentences.append(_("So does cancelling its job."))
        elif job and job.status == Status.FAILED and not job.resolved_at:
            sentences.append(_("So does resolving any of its dead letters."))
        return " ".join(map(str, sentences))


def late_since(schedule: JobSchedule) -> datetime | None:
    """The earliest time that has had no success, as its calendar has moved it."""
    due = Lateness.of(schedule).late_since(clock.now()) if schedule.can_be_late else None
    return due and schedule.timing.moved(due)


def late() -> list[Late]:
    """The longest late first. It follows two indexes, so punctual schedules cost nothing."""
    now, default = clock.now(), timedelta(seconds=conf.settings().succeed_within)

    def old_enough(column: str) -> Q:
        by_default = Q(**{f"{column}__lt": now - default}) if default else Q()
        return Q(**{f"{column}__lt": now}) & (Q(succeed_within__gt=0) | by_default)

    expected = JobSchedule.objects.exclude(enabled=False, last_error="").filter(retired_at=None)
    fired = expected.filter(old_enough("unmet_since")).values_list("pk", *COLUMNS, COVERED_UNTIL)
    early = expected.filter(unmet_since__gte=now - default, on_day_off=OnDayOff.PREVIOUS)
    fired_early = early.values_list("pk", *COLUMNS, COVERED_UNTIL)
    unfired = JobSchedule.objects.filter(IS_ACTIVE, old_enough("next_run_at")).values_list(
        "pk", *COLUMNS, COVERED_UNTIL
    )
    return sorted(
        Late(lateness.timing.moved(since), pk, lateness.timing.name)
        for pk, *columns in set(fired.union(fired_early, unfired, all=True))
        if (since := (lateness := Lateness.from_row(columns)).late_since(now))
    )


@contextmanager
def cleared_with(jobs: QuerySet[Job]) -> Iterator[dict[JobSchedule, datetime]]:
    """After the block, this has those of the jobs' schedules that it has stopped being late."""

    def late_among(ids: Collection[int]) -> dict[JobSchedule, datetime]:
        return {
            row: due for row in stats.schedules().filter(id_in(ids)) if (due := late_since(row))
        }

    cleared: dict[JobSchedule, datetime] = {}
    before = late_among(schedule_ids_of(jobs))
    yield cleared
    still = late_among([row.pk for row in before])
    cleared |= {row: due for row, due in before.items() if row not in still}


def first_few(found: Sequence[Late]) -> list[LateSchedule]:
    ids = [each.pk for each in found[: stats.MOST_NAMED]]
    rows = stats.schedules().filter(id_in(ids))
    return sorted(explain(list(rows)), key=lambda each: (each.since, each.schedule.pk))


def explain(schedules: Sequence[JobSchedule]) -> Iterator[LateSchedule]:
    """Say why each of these schedules that is late is so, in two queries."""
    since = {each: due for each in schedules if (due := late_since(each))}
    guards = {each: guard_of(each) for each in since}
    holding = Job.objects.filter(active_guard__in=set(filter(None, guards.values())))
    holders = {job.guard: job for job in holding.defer(*Job.LARGE_COLUMNS)}
    runs = stats.recent_runs(list(since), _RUNS_EXAMINED)
    for schedule, due in since.items():
        since_due = [run for run in runs[schedule.pk] if run.created_at >= due]
        yield LateSchedule(
            schedule, due, *_why(schedule, due, holders.get(guards[schedule]), since_due)
        )


def _why(
    schedule: JobSchedule, due: datetime, holder: Job | None, runs: list[Job]
) -> tuple[Cause, Job | None]:
    if holder and holder.schedule_id != schedule.pk:
        return Cause.SKIPPED, holder
    active = holder or next((run for run in runs if run.status in ACTIVE), None)
    failed = [run for run in runs if run.status == Status.FAILED]
    allowance = Lateness.of(schedule).allowance
    # If the active run is recent, the failures or the outage before it are the real cause.
    if not (active and clock.now() - active.created_at > allowance):
        if failed:
            return Cause.FAILED, failed[-1]
        if active and active.created_at - due > allowance and schedule.catch_up_guard is None:
            active = None
    if active and active.status == Status.PROCESSING:
        return Cause.HUNG, active
    if active:
        return Cause.FAILED if active.last_error else Cause.WAITING, active
    skip = next((run for run in reversed(runs) if run.status == Status.SKIPPED), None)
    causes = {OVERLAP: Cause.SKIPPED, EXPIRED: Cause.EXPIRED}
    return causes.get(skip.last_error.partition(":")[0] if skip else "", Cause.MISSED), skip
