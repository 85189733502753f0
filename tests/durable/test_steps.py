"""Steps, checkpoints, sleeps and atomic jobs, through the test kit."""

import asyncio
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

import pytest
from django.db import transaction

from django_cron_jobs import (
    InvalidInputError,
    JobStopped,
    Limit,
    PermanentError,
    Snooze,
    astep,
    checkpoint,
    current_job,
    each,
    gather,
    job,
    sleep,
    step,
    testing,
)
from django_cron_jobs.engine.jobs import journal, prune
from django_cron_jobs.handlers import registry
from django_cron_jobs.models import Job, JobSchedule, JobStep
from django_cron_jobs.testing import drain, tick
from tests.schedules import at, upsert

from .support import Calls, credit, credits, enqueue, fresh, users

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize(
    "value",
    [None, 0, "", Decimal("1.50"), uuid4(), {"on": [date(2027, 1, 2), datetime.now(UTC)]}, 2**70],
    ids=lambda value: type(value).__name__,
)
def test_a_later_attempt_gets_an_equal_result_without_the_call(value):
    calls, seen = Calls(), []

    def handler():
        seen.append(step("fetch", calls.note, "fetch", value))
        calls.fail_once("after")

    row = enqueue(handler)
    drain()

    assert (fresh(row).status, calls["fetch"]) == ("completed", 1)
    assert [(each, type(each)) for each in seen] == [(value, type(value))] * 2
    assert [(each.name, bool(each.finished_at)) for each in row.steps] == [("fetch", True)]


def test_a_deploy_may_add_remove_and_reorder_steps():
    calls = Calls()

    def code(*names):
        registry.handlers.pop("durable", None)

        def handler():
            results = [step(name, calls.note, name, name.upper()) for name in names]
            calls.fail_once("end")
            return results

        return job("durable", retry_delay=0)(handler)

    row = code("a", "b", "c").enqueue()
    tick()
    code("c", "new", "a")
    tick()

    assert fresh(row).result == ["C", "NEW", "A"]
    assert calls == {"a": 1, "b": 1, "c": 1, "new": 1, "end": 2}


def in_a_transaction(function, *args):
    with transaction.atomic():
        function(*args)


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda: step("first", int), "Step 'first': this attempt has used that name already"),
        (lambda: step("", int), "A step's name: '' is empty"),
        (lambda: step("x" * 201, int), "longer than 200"),
        (lambda: step(7, int), "7 is not a string"),
        (lambda: step("odd", lambda: {"a": {1}}), "Step 'odd': result['a'] is a set"),
        (lambda: step("big", lambda: "x" * 2**21), "Step 'big': result is over the size limit"),
        (lambda: checkpoint(object()), "Checkpoint: state is a object"),
        (lambda: sleep("nap", -1), "Step 'nap': the delay -1 is not between"),
        (lambda: in_a_transaction(sleep, "nap", 1), "Step 'nap': waiting leaves the handler"),
        (lambda: in_a_transaction(gather, "all", list), "Step 'all': waiting leaves the handler"),
    ],
)
def test_a_misuse_fails_the_job_for_good_says_why_and_loses_no_saved_work(misuse, words):
    def handler():
        step("first", lambda: 1)
        misuse()

    row = enqueue(handler)
    drain()

    assert (fresh(row).status, row.attempts) == ("failed", 1)
    assert words in row.last_error
    assert [(each.name, each.result) for each in row.steps] == [("first", 1)]


def test_the_number_of_steps_is_limited(monkeypatch):
    monkeypatch.setattr(journal, "MOST_STEPS", 60)
    row = enqueue(lambda: [step(f"s{number}", int) for number in range(61)])
    drain(interrupt=True)

    assert "Step 's60': a job may have 60 steps" in fresh(row).last_error
    assert row.steps.count() == 60


def test_an_attempt_that_makes_progress_begins_a_new_count():
    calls = Calls()

    def handler():
        for name in "abcde":
            step(name, calls.fail_once, name)
        raise ValueError("no further")

    row = enqueue(handler, max_attempts=2)
    drain()

    assert (fresh(row).status, row.attempts, row.steps.count()) == ("failed", 7, 5)
    assert [each.number for each in row.history.all()] == list(range(1, 8))


def test_a_dead_letter_says_where_it_failed_and_resumes_or_starts_over():
    calls = Calls()

    def handler():
        step("first", calls.note, "first")
        step("second", lambda: 1 / 0)

    row = enqueue(handler, max_attempts=1)
    drain()
    assert fresh(row).current_step == "second"
    assert "In the step 'second'." in row.history.get().error

    assert row.replay()
    drain()
    assert calls["first"] == 1
    assert row.replay(restart=True)
    assert not row.steps.exists()
    drain()
    assert calls["first"] == 2


def test_a_save_in_a_transaction_is_undone_with_it():
    calls, states = Calls(), []

    def handler():
        with suppress(ZeroDivisionError), transaction.atomic():
            step("undone", calls.note, "undone")
            checkpoint("undone")
            raise ZeroDivisionError
        states.append(current_job().state)
        calls.fail_once("end")

    enqueue(handler)
    drain(interrupt=True)

    assert (calls["undone"], states) == (2, [None, None])


def test_only_a_state_that_differs_is_progress():
    seen = []

    def handler():
        seen.append(current_job().state)
        checkpoint({"day": date(2027, 1, min(len(seen), 3))})
        raise ConnectionError

    row = enqueue(handler, max_attempts=2)
    drain()

    assert seen == [None, *({"day": date(2027, 1, day)} for day in (1, 2, 3))]
    assert (fresh(row).status, list(row.steps)) == ("failed", [])


def test_an_interruption_costs_no_attempt_and_catching_it_changes_nothing():
    calls = Calls()

    def handler():
        for name in "abc":
            with suppress(JobStopped):
                step(name, calls.note, name)

    row = enqueue(handler, max_attempts=1)
    report = drain(interrupt=True)

    assert (fresh(row).status, row.attempts, calls) == ("completed", 1, dict.fromkeys("abc", 1))
    assert (report.claimed, report.retried) == (4, 0)


def test_async_handlers_save_with_astep_alone():
    calls = Calls()

    async def double(number):
        await asyncio.sleep(0)
        return calls.note("double", 2 * number)

    async def handler():
        return [await astep("async", double, 2), await astep("sync", Job.objects.count)]

    async def mistaken():
        step("plain", int)

    good, bad = enqueue(handler), enqueue(mistaken, "mistaken")
    drain(interrupt=True)

    assert (fresh(good).result, calls["double"]) == ([4, 2], 1)
    assert "only with `await astep()`" in fresh(bad).last_error


def test_a_hand_back_passes_through_a_task_group_and_cuts_no_other_step_short():
    calls = Calls()

    async def pay():
        calls.note("pay")
        await asyncio.sleep(0.2)

    async def handler():
        async with asyncio.TaskGroup() as group:
            group.create_task(astep("pay", pay))
            group.create_task(astep("quick", asyncio.sleep, 0.02))

    row = enqueue(handler, max_attempts=1)

    assert drain(interrupt=True).claimed == 2
    assert (fresh(row).status, calls["pay"]) == ("completed", 1)


def test_an_error_on_the_way_out_of_a_sleep_is_logged_and_changes_no_outcome(caplog):
    def handler():
        try:
            sleep("nap", 60)
        finally:
            raise LookupError("in the clean-up")

    row = enqueue(handler, max_attempts=1)
    drain()

    assert (fresh(row).status, "in the clean-up" in caplog.text) == ("scheduled", True)


class InATransaction:
    def run(self, run):
        return transaction.atomic()


def test_a_middlewares_transaction_counts_as_the_handlers(settings):
    settings.CRON_JOBS = {"MIDDLEWARE": [f"{__name__}.InATransaction"]}
    sleeper, plain = enqueue(lambda: sleep("nap", 60)), enqueue(lambda: step("a", int), "plain")
    drain(interrupt=True)

    assert "would roll the open transaction back" in fresh(sleeper).last_error
    assert (fresh(plain).status, plain.history.count()) == ("completed", 1)


@pytest.mark.parametrize("source", ["meta", "step"])
def test_a_secret_from_meta_or_a_step_is_masked_in_errors_and_output(source):
    secret = "hunter2-hunter2"

    def handler():
        token = current_job().meta.get("api_token") or step("token", lambda: secret)
        print(token)
        raise ValueError(f"refused {token}")

    meta = {"api_token": secret} if source == "meta" else None
    row = job("leaks", max_attempts=2, retry_delay=0)(handler).using(meta=meta).enqueue()
    drain()

    texts = [text for each in row.history.all() for text in (each.error, each.output)]
    assert len(texts) == 4
    assert not any(secret in text for text in texts)


@pytest.mark.parametrize("ending", ["cancelled", "failed"])
def test_a_steps_successor_ends_with_its_job_and_comes_back_with_a_resume(clock, ending):
    calls = Calls()

    @job("pages", max_attempts=1)
    def pages(page):
        if page == 1:
            step("next", lambda: pages.using(unique_key="k").enqueue(2).pk)
            sleep("nap", 60) if ending == "cancelled" else calls.fail_once("page")

    first = pages.using(unique_key="k").enqueue(1)
    drain()
    first.cancel()
    drain()
    assert [each.status for each in Job.objects.order_by("id")] == [ending, "cancelled"]

    first.replay()
    drain(until=at("09:00"))
    assert [each.status for each in Job.objects.all()] == ["completed"] * 2


def test_a_sleep_keeps_its_end_its_key_and_its_attempts_but_no_place_in_a_limit(clock):
    @job("nap", limit=Limit("one", running=1), max_attempts=1)
    def nap():
        sleep("nap", timedelta(hours=2))
        return "awake"

    first, second = nap.using(unique_key="k").enqueue(), nap.enqueue()
    drain()
    assert (fresh(first).status, first.run_at, first.attempts) == ("scheduled", at("10:00"), 0)
    assert fresh(second).current_step == "nap"
    assert not nap.using(unique_key="k").enqueue().created

    first.cancel()
    clock.move_to(at("09:00"), tick=False)
    first.replay()
    drain(until=at("09:59"))
    assert fresh(first).run_at == at("10:00")
    drain(until=at("10:00"))
    assert (fresh(first).result, first.finished_at) == ("awake", at("10:00"))


def test_rescheduling_moves_only_the_sleep_that_a_job_is_in(clock):
    row = enqueue(lambda: [sleep("first", 3600), sleep("second", 3600)])
    drain()

    Job.objects.filter(status="scheduled", run_at=at("09:00")).reschedule(delay=60)
    drain(until=at("08:30"))

    assert (fresh(row).current_step, row.run_at) == ("second", at("09:01"))


def test_a_sleeping_run_keeps_its_schedule_from_overlapping(clock):
    job("nap")(lambda: sleep("nap", 5400))
    upsert(job_name="nap", cron="0 * * * *")

    drain(at("09:00"))
    drain(at("10:00"))

    assert [each.status for each in Job.objects.order_by("id")] == ["scheduled", "skipped"]
    assert JobSchedule.objects.get().run_count == 0


def test_a_successor_that_a_saved_step_enqueued_outlasts_a_sleep(clock):
    @job("pages")
    def pages(page):
        if page == 1:
            step("next", lambda: pages.using(unique_key="k").enqueue(2).pk)
            sleep("nap", 60)

    pages.using(unique_key="k").enqueue(1)
    drain(until=at("09:00"))

    assert [each.status for each in Job.objects.all()] == ["completed"] * 2


def test_until_moves_through_retries_and_snoozes(clock):
    calls = Calls()

    def handler():
        calls.fail_once("first")
        if calls["first"] == 2:
            raise Snooze(600)

    row = enqueue(handler, retry_delay=60)

    assert drain(until=at("08:05")).snoozed == 1
    assert drain(until=at("09:00")).completed == 1
    assert at("08:11") <= fresh(row).finished_at < at("08:12")


@pytest.mark.parametrize("error", [ValueError(), Snooze(0), SystemExit(1)], ids=repr)
def test_any_exception_rolls_an_atomic_job_back(error):
    users(1)
    errors = [error]

    def handler():
        credit()
        if errors:
            raise errors.pop()
        return Decimal(1)

    row = enqueue(handler, atomic=True)
    drain()

    assert (credits(), fresh(row).result, list(row.steps)) == ([1], "1", [])


def test_an_atomic_job_whose_commit_went_through_completes_whatever_happens_next(caplog):
    users(1)

    def handler():
        credit()
        transaction.on_commit(lambda: 1 / 0)
        return "paid"

    row = enqueue(handler, atomic=True, max_attempts=1)
    drain()

    assert (credits(), fresh(row).status, row.result) == ([1], "completed", "paid")
    assert "ZeroDivisionError" in caplog.text


def test_an_atomic_job_has_no_steps_and_is_not_async():
    async def handler():
        pass

    with pytest.raises(InvalidInputError, match="is async"):
        job("async", atomic=True)(handler)
    rows = [
        enqueue(each, f"misuse-{number}", atomic=True)
        for number, each in enumerate([lambda: step("a", int), lambda: sleep("a", 1)])
    ]
    drain()
    assert all("atomic=True is one step" in fresh(row).last_error for row in rows)


def test_an_atomic_step_that_cannot_be_saved_writes_nothing():
    users(1)
    enqueue(lambda: step("pay", lambda: credit() or object(), atomic=True))
    drain()

    assert credits() == [0]


def test_outside_a_job_they_simply_call():
    users(2)
    checkpoint("ignored")
    with pytest.raises(ZeroDivisionError):
        step("pay", lambda: credit() or 1 / 0, atomic=True)
    assert each("pay", [], credit) == 0
    assert step("same", set) == step("same", set) == set()
    with pytest.raises(PermanentError, match="only a job can wait"):
        sleep("nap", 1)

    assert credits() == [0, 0]


def test_as_job_gives_a_direct_call_a_current_job():
    fields = {"attempt": 3, "meta": {"a": 1}, "payload": {"on": date(2027, 1, 1)}, "state": 5}
    with testing.as_job(**fields):
        assert {name: getattr(current_job(), name) for name in fields} == fields
        assert step("plain", lambda: 1) == 1
    assert current_job() is None


def test_steps_go_when_their_job_is_pruned(clock):
    enqueue(lambda: step("only", int))
    drain()
    clock.shift(1)

    assert sum(prune.prune(0)) == 1
    assert not JobStep.objects.exists()
