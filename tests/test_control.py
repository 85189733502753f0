"""Snoozes, expiry, pauses, limits and typed payloads, as the test kit shows them."""

import copy
import logging
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from uuid import uuid4
from zoneinfo import ZoneInfo

import pytest
from asgiref.sync import async_to_sync
from django.core import checks

from django_cron_jobs import (
    InvalidInputError,
    Limit,
    RetryableError,
    Snooze,
    current_job,
    health,
    job,
    queues,
    signals,
)
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.models import Job
from django_cron_jobs.monitoring import backlogs, late_schedules, stats, wait_reasons
from django_cron_jobs.testing import TickReport, drain, tick
from tests import rows
from tests.sandbox.jobs import echo
from tests.schedules import at, history, upsert

pytestmark = pytest.mark.usefixtures("clock")
BERLIN = ZoneInfo("Europe/Berlin")


def raising(error, **options):
    def handler():
        raise error

    return job("raises", **options)(handler)


def fresh(each):
    return Job.objects.get(pk=each.pk)


class TestSnoozes:
    def test_it_spends_no_attempt_keeps_its_key_and_is_no_failure(self, listen, caplog):
        retries = listen(signals.job_retrying)
        handler = raising(Snooze(timedelta(minutes=1)), max_attempts=1, retry_on=KeyError)
        waiting = handler.using(unique_key="export").enqueue()

        for minute in range(12):
            assert tick(at(f"08:{minute:02}"), raise_errors=True) == TickReport(
                claimed=1, snoozed=1
            )

        waiting = fresh(waiting)
        assert (waiting.status, waiting.attempts, waiting.run_at) == ("scheduled", 0, at("08:12"))
        assert list(waiting.history.values_list("outcome", flat=True)) == ["snoozed"] * 10
        assert waiting.history.last().finished_at == at("08:11")
        assert handler.using(unique_key="export").enqueue() == waiting
        assert not retries
        assert not [each for each in caplog.records if each.levelno > logging.INFO]

    def test_a_cancel_outranks_it(self):
        @job("cancelled_meanwhile")
        def handler():
            Job.objects.filter(pk=current_job().id).cancel()
            raise Snooze(5)

        cancelled = handler.enqueue()
        tick()
        assert fresh(cancelled).status == "cancelled"


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (ConnectionResetError(), "scheduled"),
        (KeyError(), "scheduled"),
        (RetryableError(), "scheduled"),
        (ValueError(), "failed"),
        (SystemExit(1), "failed"),
    ],
)
def test_only_the_chosen_errors_are_retried(error, status):
    failing = raising(error, retry_on=(ConnectionError, KeyError)).enqueue()
    tick()
    assert fresh(failing).status == status


def test_a_handler_can_cap_its_own_backoff():
    failing = raising(ValueError(), max_attempts=9, retry_delay=100, max_retry_delay=150).enqueue()
    for hour in "09", "10", "11":
        tick(now := at(f"{hour}:00"))
    assert 150 <= (fresh(failing).run_at - now).total_seconds() <= 165


class TestExpiry:
    @pytest.mark.parametrize("is_held", [False, True])
    @pytest.mark.parametrize("by_code", [False, True])
    def test_a_job_that_has_not_begun_in_time_is_skipped(self, by_code, is_held, caplog):
        handler = raising(ValueError(), start_within=600 if by_code else 9000)
        chosen = {"delay": 60, "start_within": None if by_code else 600, "unique_key": "k"}
        late = handler.using(**chosen).enqueue()
        queues.pause("default")
        assert tick(at("08:10:59")) == TickReport()
        if not is_held:
            queues.resume("default")

        assert tick(at("08:11")) == TickReport(expired=1)

        late = fresh(late)
        assert (late.status, late.attempts, late.finished_at) == ("skipped", 0, at("08:11"))
        assert late.last_error == "Expired: it had not started within 10m."
        assert late.last_error in caplog.text
        assert handler.using(**chosen).enqueue().created

    def test_zero_is_no_limit(self):
        raising(ValueError(), start_within=1).using(start_within=0).enqueue()
        assert tick(at("09:00")).retried == 1

    @pytest.mark.parametrize("error", [ValueError(), Snooze(1)])
    def test_a_job_that_has_begun_never_expires(self, error):
        raising(error, start_within=60).enqueue()
        tick()
        assert tick(at("09:00")).claimed == 1

    def test_nor_does_one_that_was_replayed(self):
        cancelled = echo.using(start_within=60).enqueue()
        cancelled.cancel()
        cancelled.replay()
        assert tick(at("09:00")).completed == 1

    def test_a_schedule_whose_job_expires_is_late_for_that_reason(self, clock):
        schedule = upsert(start_within=60, succeed_within=600)
        queues.pause(all=True)
        tick(at("09:00"))
        clock.move_to(at("09:20"))
        tick()
        schedule.refresh_from_db()
        assert [each.cause for each in late_schedules.explain([schedule])] == ["expired"]


class TestPauses:
    def test_a_pause_holds_its_queue_until_it_ends(self):
        queues.pause("mail", until=at("09:00"))
        held, other = echo.using(queue="mail").enqueue(), echo.using(queue="Mail").enqueue()
        drain(at("08:59"))
        assert (fresh(held).status, fresh(other).status) == ("pending", "completed")
        assert (
            str(wait_reasons.why_held(held))
            == "by the pause of queue mail, until 2027-01-13 09:00:00 UTC"
        )
        assert drain(at("09:00")).completed == 1

    def test_only_resuming_all_lifts_a_pause_of_all(self):
        queues.pause("mail")
        queues.pause(all=True)
        for queue in "mail", "unheard-of":
            echo.using(queue=queue).enqueue()
        queues.resume("unheard-of")
        assert drain().claimed == 0
        queues.resume(all=True)
        assert drain().completed == 2

    def test_a_schedule_leaves_one_job_and_then_skips(self):
        upsert(cron="0 * * * *")
        queues.pause("default")
        for hour in "09:00", "10:00":
            tick(at(hour))
        assert history() == [("pending", at("09:00")), ("skipped", at("10:00"))]

    @pytest.mark.parametrize(
        ("call", "cause"),
        [
            (lambda: queues.pause(), "either the names of queues, or all"),
            (lambda: queues.resume(), "either the names of queues, or all"),
            (lambda: queues.pause("mail", all=True), "either the names of queues, or all"),
            (lambda: queues.pause(["mail"]), "is not a string"),
            (lambda: queues.pause(""), "is empty"),
            (lambda: queues.pause("mail", until=at("07:59")), "is in the past"),
        ],
    )
    def test_bad_input_names_its_cause(self, call, cause):
        with pytest.raises(InvalidInputError, match=cause):
            call()

    def test_time_under_a_pause_counts_towards_no_grace_and_no_lag(self, clock):
        stranger = Job.objects.enqueue("nobody_has_it", queue="mail")
        queues.pause("mail", until=at("18:00"))
        clock.move_to(at("12:00"))
        rows.worker("default")
        tick()
        assert health.check().problems == []

        queues.resume("mail")
        tick(at("12:14"))
        assert fresh(stranger).status == "pending"
        assert [queue.lag for queue in backlogs.queues([])] == [0]
        assert tick(at("12:16")).failed == 1


class TestLimits:
    def test_the_kit_keeps_to_a_rate(self):
        handler = job("charge", limit=Limit("gateway", rate="2/m", per="api_key"))(
            lambda api_key: 1
        )
        jobs = handler.enqueue_many([{"api_key": each} for each in "aaab"])

        assert drain().completed == 3
        held = wait_reasons.why_held(fresh(jobs[2]))
        assert (held.limit.name, held.key, held.until) == ("gateway", "*" * 20, at("08:01"))
        assert drain(at("08:01")).completed == 1

    def test_a_held_job_makes_no_queue_lag_or_lack_a_worker(self, clock):
        handler = job("charge", queue="pay", limit=Limit("gateway", rate="1/d"))(lambda: None)
        handler.enqueue_many([{}] * 3)
        claiming.claim("w", 3)
        clock.move_to(at("12:00"))
        rows.worker("default")
        assert [problem.kind for problem in health.check().problems] == ["held_jobs"]
        [use] = backlogs.limit_uses(stats.live_workers())
        assert (use.running, use.started.value, use.waiting.value, len(use.held)) == (1, 1, 2, 1)

        clock.shift(timedelta(days=1))
        rows.worker("default")
        assert [each.kind for each in health.check().problems] == ["unserved_queues", "held_jobs"]

    def test_checks_find_a_name_defined_twice_and_a_key_that_is_no_parameter(self):
        job("a", limit=Limit("gateway", rate="60/m", per="account"))(lambda account: None)
        job("b", limit=Limit("gateway", rate="60/60s", per="account"))(lambda **payload: None)
        assert checks.run_checks(tags=["cron_jobs"]) == []
        job("c", limit=Limit("gateway", rate="61/m", per="acount"))(lambda account: None)
        error, warning = checks.run_checks(tags=["cron_jobs"])
        assert (error.id, warning.id) == ("django_cron_jobs.E007", "django_cron_jobs.W007")
        assert "Did you mean 'account'?" in warning.hint


class TestMoving:
    def test_only_waiting_jobs_are_moved(self):
        done = echo.enqueue()
        tick()
        waiting = echo.using(delay=3600).enqueue()

        assert (done.reschedule(), waiting.reschedule()) == (False, True)
        assert (waiting.status, waiting.run_at) == ("pending", at("08:00"))
        assert Job.objects.all().reschedule(delay=60) == 1
        assert (fresh(waiting).status, fresh(waiting).run_at) == ("scheduled", at("08:01"))
        with pytest.raises(InvalidInputError, match="not both"):
            waiting.reschedule(at("09:00"), delay=1)

    def test_async_code_can_enqueue(self):
        async def enqueue():
            return [
                await echo.aenqueue(n=1),
                await Job.objects.aenqueue("echo", {"n": 2}, priority=3),
                *await echo.using(priority=4).aenqueue_many([{"n": 3}]),
                *await Job.objects.aenqueue_many("echo", [{"n": 4}]),
            ]

        jobs = map(fresh, async_to_sync(enqueue)())
        assert [(each.payload["n"], each.priority) for each in jobs] == [
            (1, 0),
            (2, 3),
            (3, 4),
            (4, 0),
        ]


class TestTypedPayloads:
    VALUES = [
        uuid4(),
        *map(Decimal, ["12.50", "-0", "1E+30", "NaN"]),
        date.min,
        time(1, 2, 3, 4),
        time(2, 30, tzinfo=BERLIN, fold=1),
        datetime(2027, 1, 13, 9, 0, 0, 1),
        datetime(2027, 10, 31, 2, 30, fold=1),
        datetime(2027, 10, 31, 2, 30, tzinfo=BERLIN, fold=1),
        datetime(2027, 3, 28, 2, 30, tzinfo=BERLIN),
        datetime(2027, 1, 13, tzinfo=UTC),
        datetime(2027, 1, 13, tzinfo=timezone(timedelta(hours=-3, seconds=1))),
        *(timedelta.min, timedelta.max, timedelta(0), timedelta(microseconds=-1)),
    ]

    def arrives(self, payload):
        received = []
        job("keeps")(lambda **arguments: received.append(arguments)).enqueue(**payload)
        drain(raise_errors=True)
        return received[0]

    @pytest.mark.parametrize("padding", [0, 20_000])
    def test_each_arrives_as_it_was_sent_and_what_looks_like_one_does_too(self, padding):
        lookalikes = [str(uuid4()), "12.50", "2027-01-13", {"uuid": "x"}, {"0": "date"}]
        payload = {"a": [{"0": self.VALUES, "b": lookalikes}], "padding": uuid4().hex * padding}
        before = copy.deepcopy(payload)
        arrived = self.arrives(payload)
        assert repr(sorted(arrived["a"][0].items())) == repr(sorted(before["a"][0].items()))
        assert repr(payload) == repr(before)

    def test_the_stored_payload_has_plain_strings(self):
        stored = echo.enqueue(
            day=date(2027, 1, 13), amount=Decimal("1.10"), wait=timedelta(hours=1)
        )
        assert stored.payload == fresh(stored).payload
        assert stored.payload == {"day": "2027-01-13", "amount": "1.10", "wait": "P0DT01H00M00S"}

    def test_a_value_that_was_edited_out_of_shape_arrives_as_it_is(self):
        edited = echo.enqueue(a=date.min, b=[date.min], c=date.min, d=Decimal(1))
        Job.objects.update(payload=(payload := {"a": "soon", "b": {"x": 1}, "d": "one"}))
        drain(raise_errors=True)
        assert fresh(edited).result == payload

    def test_what_would_not_arrive_the_same_is_refused(self):
        class Elsewhere(tzinfo):
            def utcoffset(self, when):
                return timedelta(hours=1)

        with pytest.raises(InvalidInputError, match=r"payload\['when'\] has a zone of the type"):
            echo.enqueue(when=datetime(2027, 1, 13, tzinfo=Elsewhere()))
        with pytest.raises(InvalidInputError, match="Keys must be strings"):
            echo.enqueue(by_day={date.min: 1})
        with pytest.raises(InvalidInputError, match="isoformat"):
            upsert(payload={"day": date.min})
