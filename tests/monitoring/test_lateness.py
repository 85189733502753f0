"""A schedule is late while a due time that is too old has had no success since."""

import random
from datetime import timedelta

import pytest

from django_cron_jobs import InvalidScheduleError
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.engine.jobs import finish as finishing
from django_cron_jobs.engine.jobs import prune
from django_cron_jobs.engine.jobs.finish import finish
from django_cron_jobs.engine.schedules import deploy
from django_cron_jobs.engine.schedules.lateness import clear_met_times
from django_cron_jobs.handlers.attempts import Failure, Report
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.monitoring import late_schedules
from django_cron_jobs.states import ACTIVE, Outcome
from django_cron_jobs.util import clock as our_clock
from tests.schedules import at, stored, upsert

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def late_since():
    """When the schedule became late. The search for late schedules must agree with its row."""
    of_the_row = late_schedules.late_since(stored())
    assert [each.since for each in late_schedules.late()] == ([of_the_row] if of_the_row else [])
    return of_the_row


def end(claim, *, succeeds):
    now, failure = our_clock.now(), Failure("ValueError", "boom", permanent=True)
    outcome = Outcome.COMPLETED if succeeds else Outcome.FAILED
    finishing.finish([Report(claim, now, outcome, now, failure=None if succeeds else failure)])


class Model:
    """A simple model of lateness. Unlike the engine, it remembers every due time."""

    def __init__(self):
        self.unmet, self.covered, self.running = [], at("00:00"), []

    def unfired(self):
        row, times = stored(), []
        due = row.next_run_at if row.enabled else None
        while due and due <= our_clock.now():
            times.append(due)
            due = row.timetable.next_after(due)
        return times

    def late_since(self):
        first = min((t for t in self.unmet + self.unfired() if t > self.covered), default=None)
        return first if first and our_clock.now() - first > 5 * HOUR else None

    def fire(self, draw):
        self.unmet += self.unfired()
        JobSchedule.objects.fire_due()

    def start(self, draw):
        self.running += claiming.claim("worker", 1)

    def finish(self, draw):
        if self.running:
            claim, succeeds = (
                self.running.pop(draw.randrange(len(self.running))),
                draw.random() < 0.6,
            )
            end(claim, succeeds=succeeds)
            if succeeds:
                self.covered = max(self.covered, claim.scheduled_for or our_clock.now())

    def run_by_hand(self, draw):
        if not Job.objects.filter(status__in=ACTIVE).exists():
            JobSchedule.objects.trigger("nightly")

    def pause_or_resume(self, draw):
        if not JobSchedule.objects.set_enabled("nightly", draw.random() < 0.7).enabled:
            self.unmet = []

    def resolve_or_cancel(self, draw):
        if Job.objects.resolve() or Job.objects.filter(status="pending").cancel():
            self.unmet = []

    def retime(self, draw):
        row, was_late_since = stored(), self.late_since()
        before, row.cron = row.cron, draw.choice(["0 * * * *", "30 */4 * * *", "0 9 * * *"])
        row.missed_run_policy = draw.choice(["skip", "run-once"])
        row.allow_overlap = draw.random() < 0.3
        row.save()
        if row.cron != before:  # Only the oldest unmet time of the old timetable is kept.
            unmet = [due for due in self.unmet if due > self.covered]
            self.unmet = [*unmet, *filter(None, [was_late_since])][:1]

    def tidy_up(self, draw):
        clear_met_times(None)
        list(prune.prune(keep=0))


ON_ONE_DATABASE = [pytest.param(seed, marks=pytest.mark.any_database) for seed in range(1, 4)]


@pytest.mark.parametrize("seed", [0, *ON_ONE_DATABASE])
def test_it_agrees_with_a_simple_model(clock, seed):
    draw, model, verdicts = random.Random(seed), Model(), set()
    upsert(cron="0 * * * *", succeed_within=5 * HOUR)
    common = [model.fire, model.start, model.finish]
    rare = [model.run_by_hand, model.pause_or_resume, model.resolve_or_cancel, model.retime]

    for number in range(200):
        clock.shift(draw.choice([1, 60, 1200, 7000]))
        step = draw.choice([*common * 5, *rare, model.tidy_up, model.tidy_up])
        step(draw)
        since = late_since()
        assert since == model.late_since(), (number, step.__name__)
        verdicts.add(bool(since))

    assert verdicts == {True, False}


def test_a_month_between_runs_is_not_late_and_costs_the_search_nothing(clock):
    upsert(cron="0 9 13 * *")
    JobSchedule.objects.fire_due(at("09:00"))
    clock.move_to(at("09:00"))
    [claim] = claiming.claim("w", 1)
    finish([Report(claim, at("09:01"), "completed", at("09:00"))])
    clock.shift(29 * DAY)
    assert late_since() is None

    assert clear_met_times(at("09:01")) == 1

    assert (late_since(), stored().unmet_since) == (None, None)


def test_retiring_and_reviving_forget_unmet_times(clock):
    upsert()
    JobSchedule.objects.fire_due(at("09:00"))
    clock.shift(3 * DAY)

    deploy.retire("nightly")
    assert late_since() is None
    deploy.revive("nightly")
    assert late_since() is None


@pytest.mark.parametrize(
    ("setting", "own", "is_late"),
    [(DAY, None, False), (HOUR, None, True), (0, None, False), (HOUR, 0, False), (0, HOUR, True)],
)
def test_a_schedules_own_allowance_outranks_the_setting(clock, settings, setting, own, is_late):
    settings.CRON_JOBS = {"SUCCEED_WITHIN": setting}
    upsert(succeed_within=own)
    JobSchedule.objects.fire_due(at("09:00"))

    clock.move_to(at("10:01"))

    assert bool(late_since()) == is_late


def test_re_timing_during_an_outage_keeps_it_late_and_the_catch_up_is_not_blamed(clock):
    upsert()
    clock.shift(3 * DAY)
    upsert(cron="0 8 * * *")
    assert late_since() == at("09:00")

    clock.shift(DAY)
    JobSchedule.objects.fire_due()
    claiming.claim("worker", 1)

    assert [each.cause for each in late_schedules.explain([stored()])] == ["missed"]


@pytest.mark.parametrize("damaged", [1e15, -5])
def test_an_allowance_that_sql_has_damaged_is_as_good_as_none(clock, damaged):
    upsert()
    JobSchedule.objects.update(succeed_within=damaged)
    JobSchedule.objects.fire_due(at("09:00"))
    assert late_since() is None

    clock.shift(2 * DAY)

    assert late_since() == at("09:00")


def test_a_bad_allowance_is_refused(db):
    with pytest.raises(InvalidScheduleError, match="succeed_within"):
        upsert(succeed_within="2h")
