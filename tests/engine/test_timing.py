"""Intervals, windows, jitter and pauses that end, as stored schedules have them."""

from collections import Counter
from datetime import datetime, timedelta

import pytest

from django_cron_jobs import InvalidInputError, InvalidScheduleError
from django_cron_jobs.cron.timing import Timing
from django_cron_jobs.engine.schedules.arm import arm_batch
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.models.schedule import IS_ACTIVE
from django_cron_jobs.monitoring import late_schedules
from django_cron_jobs.testing import drain, tick
from django_cron_jobs.util import clock as our_clock
from tests.release.history import deploy
from tests.schedules import at, history, stored, upsert

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("clock")]

OFFSET = timedelta(seconds=49.49)  # Of "nightly", under a jitter of 300.


def offset_of(name, jitter=300):
    return Timing(name, "@daily", "UTC", None, None, jitter).offset


def edit(**changes):
    schedule = stored()
    vars(schedule).update(changes)
    schedule.save()
    return stored()


@pytest.mark.parametrize(
    ("given", "cron", "first"),
    [
        ({"every": timedelta(minutes=90)}, "@every 1h30m", "09:00"),
        ({"every": 5400, "starts_at": at("07:10")}, "@every 1h30m", "08:40"),
        ({"at": at("09:30")}, "@at 2027-01-13 09:30+00:00", "09:30"),
        (
            {"at": datetime(2027, 1, 13, 18), "timezone": "Asia/Tokyo"},
            "@at 2027-01-13 18:00",
            "09:00",
        ),
    ],
)
def test_every_and_at_are_shorthand(given, cron, first):
    schedule = upsert(cron=None, **given)
    assert (schedule.cron, schedule.next_run_at) == (cron, at(first))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"every": 60}, "exactly one of cron, every and at, not cron and every"),
        ({"cron": None}, "exactly one"),
        ({"cron": None, "every": 0.5}, "between one second"),
        ({"cron": None, "at": 5}, "not a datetime"),
        ({"cron": None, "at": at("07:00")}, "has already passed"),
        ({"ends_at": at("07:00")}, "ends_at: every time up to this end has already passed"),
        ({"cron": "0,5 9 * * *", "jitter": 301}, "5m1s is more than the 5m between"),
        ({"jitter": -1}, "jitter"),
    ],
)
def test_contradictory_input_names_its_cause(given, cause):
    with pytest.raises(InvalidScheduleError, match=cause):
        upsert(**given)
    assert not JobSchedule.objects.exists()


def test_past_its_end_it_is_finished_and_a_new_end_arms_it_again(clock):
    upsert(ends_at=at("09:00"))
    assert drain(at("09:00", 20)).completed == 1
    assert (history(), stored().finished) == ([("completed", at("09:00"))], True)
    clock.move_to(at("10:00", 20), tick=False)
    assert edit(ends_at=None).next_run_at == at("09:00", 21)
    assert edit(ends_at=at("09:00")).finished


def test_a_time_that_sql_has_armed_past_the_end_does_not_run():
    upsert(ends_at=at("09:00"))
    JobSchedule.objects.update(next_run_at=at("09:00", 15))
    tick(at("10:00", 15))
    assert (history(), stored().finished) == ([], True)


class TestJitter:
    def test_the_offset_never_changes(self):
        assert offset_of("nightly") == OFFSET

    def test_offsets_are_spread_evenly(self):
        tenths = Counter(offset_of(f"tenant-{n}").total_seconds() // 30 for n in range(5000))
        assert sorted(tenths) == list(range(10))
        assert all(425 < count < 575 for count in tenths.values())

    def test_graces_and_deadlines_count_from_the_later_instant(self, clock):
        upsert(jitter=300, missed_run_policy="skip", succeed_within=60)
        clock.move_to(at("09:00") + OFFSET - timedelta(seconds=1), tick=False)
        assert (tick().scheduled, late_schedules.late()) == (0, [])
        clock.shift(60)
        JobSchedule.objects.fire_due()
        job = Job.objects.get()
        assert (job.status, job.scheduled_for, job.run_at) == (
            "pending",
            at("09:00"),
            at("09:00") + OFFSET,
        )
        assert late_schedules.late() == []
        clock.shift(2)
        assert [each.since for each in late_schedules.late()] == [at("09:00")]
        drain()
        assert late_schedules.late() == []

    def test_changing_it_keeps_a_time_that_has_yet_to_fire(self, clock):
        upsert(jitter=300)
        clock.move_to(at("09:01"), tick=False)
        assert edit(jitter=None).next_run_at == at("09:00")

    @pytest.mark.parametrize(
        "change",
        [
            lambda: edit(ends_at=at("09:00", 20)),
            lambda: JobSchedule.objects.set_enabled("nightly", False, until=at("09:00:20")),
        ],
    )
    def test_a_time_that_is_waiting_it_out_survives(self, clock, change):
        upsert(jitter=300)
        clock.move_to(at("09:00:10"), tick=False)
        change()
        drain(at("09:05"))
        assert history() == [("completed", at("09:00"))]


class TestPausingUntil:
    @pytest.fixture(autouse=True)
    def paused(self, clock):
        upsert()
        JobSchedule.objects.set_enabled("nightly", False, until=at("09:00", 15))

    def test_it_resumes_from_that_time_however_late_a_worker_comes(self):
        assert tick(at("08:59", 15)).scheduled == 0
        drain(at("12:00", 15))
        assert history() == [("completed", at("09:00", 15))]
        assert (stored().enabled, stored().paused_until) == (True, None)

    @pytest.mark.parametrize(
        "write",
        [
            lambda: JobSchedule.objects.set_enabled("nightly", False),
            lambda: JobSchedule.objects.update(enabled=False),
            lambda: upsert(enabled=False),
            lambda: edit(enabled=True),
        ],
    )
    def test_any_other_write_of_enabled_clears_the_end(self, write):
        write()
        assert stored().paused_until is None

    def test_other_edits_and_a_deploy_keep_it(self):
        deploy({"nightly": {"cron": "0 10 * * *"}}, "web:1:new")
        assert edit(description="New").paused_until == at("09:00", 15)

    @pytest.mark.parametrize(("enabled", "cause"), [(False, "in the past"), (True, "only a pause")])
    def test_a_bad_end_names_its_cause(self, enabled, cause):
        with pytest.raises(InvalidInputError, match=cause):
            JobSchedule.objects.set_enabled("nightly", enabled, until=at("07:00"))


class TestDeclarations:
    CODE = {"every": 3600, "starts_at": at("08:30"), "ends_at": at("08:30", 20), "jitter": 60}

    def deploy(self, **changes):
        deploy({"nightly": self.CODE | changes}, f"web:1:{len(str(changes))}")
        return stored()

    def test_each_field_merges_with_an_operators_edits(self):
        self.deploy()
        edit(ends_at=at("08:30", 25), jitter=120)
        schedule = self.deploy(jitter=30, starts_at=at("08:45"))
        assert (schedule.starts_at, schedule.ends_at, schedule.jitter) == (
            at("08:45"),
            at("08:30", 25),
            30,
        )

    @pytest.mark.parametrize(
        ("edits", "changes"),
        [
            ({"cron": "@every 2m"}, {"jitter": 600}),
            ({"jitter": 600}, {"every": 120}),
            ({"ends_at": at("08:30", 14)}, {"starts_at": at("08:30", 15)}),
            ({"cron": "@at 2027-01-14"}, {"starts_at": at("08:30", 15)}),
        ],
    )
    def test_an_edit_that_cannot_stand_beside_the_code_gives_way(self, edits, changes):
        self.deploy()
        edit(**edits)
        merged = self.deploy(**changes).timing
        JobSchedule.objects.all().delete()
        assert merged == self.deploy(**changes, description="Afresh").timing

    def test_one_that_is_wholly_past_stops_no_deploy(self):
        assert self.deploy(starts_at=at("08:30", 1), ends_at=at("08:30", 2)).finished


def test_a_broken_row_that_can_be_evaluated_resumes_from_its_next_time():
    for name in "mended", "still broken", "paused":
        upsert(name)
    JobSchedule.objects.update(enabled=False, next_run_at=None, last_error="Invalid cron")
    JobSchedule.objects.filter(name="still broken").update(cron="nonsense")
    JobSchedule.objects.set_enabled("paused", False)

    deploy({}, "web:1:new")
    arm_batch(JobSchedule.objects.all(), our_clock.now())

    assert list(JobSchedule.objects.filter(IS_ACTIVE).values_list("name", "next_run_at")) == [
        ("mended", at("09:00"))
    ]


class TestUpsertMany:
    def rows(self):
        return [each | {"id": None} for each in JobSchedule.objects.order_by("name").values()]

    def test_it_stores_what_a_loop_would(self, clock):
        kinds = [
            {"cron": "0 9 * * *", "payload": {"text": "'%s\\ 🎉", "float": 1e23}},
            {"every": 60, "jitter": 30, "queue": "mail", "enabled": False},
            {"at": at("12:00"), "unique_key": "key", "timeout": 0.5},
            {"cron": "@daily", "starts_at": "2027-02-01", "missed_run_policy": "run-all"},
        ]
        rounds = [
            [{"name": f"s{n}", "job_name": "echo"} | kinds[(n + shift) % 4] for n in range(size)]
            for shift, size in [(0, 6), (0, 7), (1, 9)]
        ]
        expected = []
        for schedules in rounds:
            for each in schedules:
                JobSchedule.objects.upsert(**each)
            expected.append(self.rows())
        JobSchedule.objects.all().delete()
        for schedules, rows in zip(rounds, expected, strict=True):
            saved = JobSchedule.objects.upsert_many(schedules[::-1])
            assert self.rows() == rows
            assert saved == list(JobSchedule.objects.order_by("-name"))

    @pytest.mark.parametrize(
        ("last", "cause"),
        [
            ({"name": "z", "job_name": "echo", "at": at("07:00")}, "already passed"),
            ({"name": "z", "job_name": "echo", "evry": 5}, "Did you mean 'every'"),
            ({"name": "a", "job_name": "echo", "every": 5}, "twice"),
            ("z", "not a dict"),
        ],
    )
    def test_all_are_saved_or_none(self, last, cause):
        many = [{"name": f"a{n or ''}", "job_name": "echo", "every": 60} for n in range(510)]
        with pytest.raises(InvalidScheduleError, match=cause):
            JobSchedule.objects.upsert_many([*many, last])
        assert not JobSchedule.objects.exists()

    def test_it_takes_a_few_statements(self, django_assert_max_num_queries):
        for every in 60, 120:
            with django_assert_max_num_queries(12):
                JobSchedule.objects.upsert_many(
                    {"name": f"s{n}", "job_name": "echo", "every": every} for n in range(100)
                )


@pytest.mark.parametrize("today", ["2027-07-01", "2028-03-01"])
def test_a_jitter_that_is_valid_stays_so_as_a_clock_change_nears(time_machine, today):
    time_machine.move_to(today)
    assert upsert(cron="0 3 * * *", timezone="America/New_York", jitter=86_400).jitter == 86_400
