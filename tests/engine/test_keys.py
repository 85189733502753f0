"""Successors and debouncing: the last request is served, and one key never runs twice at once."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import pytest
from django.db import IntegrityError, connection, connections, transaction

from django_cron_jobs import InvalidInputError, JobConflict, Snooze, current_job, job
from django_cron_jobs.db.dialects import dialect_of
from django_cron_jobs.db.transactions import retry_deadlocks
from django_cron_jobs.engine.jobs.claim import claim
from django_cron_jobs.engine.jobs.finish import finish
from django_cron_jobs.engine.jobs.promote import promote_due
from django_cron_jobs.engine.jobs.replay import replay
from django_cron_jobs.engine.jobs.rescue import rescue_orphans
from django_cron_jobs.handlers.attempts import Failure, Report
from django_cron_jobs.models import Job
from django_cron_jobs.monitoring.wait_reasons import why_waiting
from django_cron_jobs.testing import drain, tick
from django_cron_jobs.util import clock as our_clock
from tests.engine.test_firing_races import in_another_connection
from tests.fleet import DEADLINE, wait_until
from tests.rows import ago
from tests.schedules import at

ACTIVE = ["scheduled", "pending", "processing"]


def enqueue(version=0, **options):
    return Job.objects.enqueue("echo", {"version": version}, unique_key="book", **options)


def start():
    promote_due(our_clock.now())
    return claim("worker", 5)


def end(running, outcome="completed", **details):
    if outcome == "failed":
        details["failure"] = Failure("ValueError", "boom")
    now = our_clock.now()
    finish([Report(running, now, outcome, now, **details)])


def statuses():
    return list(Job.objects.order_by("id").values_list("status", flat=True))


class TestOwnKey:
    def test_a_job_goes_on_page_after_page(self, db):
        seen = []

        @job("sync")
        def sync(page):
            seen.append(page)
            if page < 3:
                assert sync.using(unique_key="shop").enqueue(page + 1).created

        sync.using(unique_key="shop").enqueue(1)
        drain(raise_errors=True)

        assert (seen, statuses()) == ([1, 2, 3], ["completed"] * 3)

    @pytest.mark.parametrize("ending", [ValueError, Snooze(0)])
    def test_the_successor_of_an_attempt_that_does_not_complete_is_cancelled(self, db, ending):
        seen = []

        @job("sync", retry_delay=0)
        def sync(page):
            seen.append(page)
            if page == 1:
                sync.using(unique_key="shop").enqueue(2)
                if len(seen) == 1:
                    raise ending

        sync.using(unique_key="shop").enqueue(1)
        drain()

        assert (seen, statuses()) == ([1, 1, 2], ["completed", "cancelled", "completed"])

    def test_it_stays_once_somebody_else_has_asked_for_it_too(self, transactional_db):
        @job("sync", max_attempts=1)
        def sync(page):
            if page == 1:
                sync.using(unique_key="shop").enqueue(2)
                in_another_connection(lambda: sync.using(unique_key="shop").enqueue(9))
                raise ValueError

        sync.using(unique_key="shop").enqueue(1)
        drain()

        assert statuses() == ["failed", "completed"]

    def test_an_attempt_that_has_lost_its_claim_gets_none(self, db):
        @job("sync")
        def sync():
            Job.objects.filter(pk=current_job().id).update(token="somebody else's")
            assert not sync.using(unique_key="shop").enqueue().created

        sync.using(unique_key="shop").enqueue()
        tick(raise_errors=True)

        assert Job.objects.count() == 1


def test_the_replacement_of_a_job_that_is_being_cancelled_runs_after_it(db):
    holder = enqueue(1)
    [running] = start()
    assert not enqueue(2).created
    holder.cancel()

    replacement = enqueue(3)

    assert replacement.created
    assert enqueue(4) == replacement
    assert start() == []
    assert f"it follows {holder}" in why_waiting(replacement)
    end(running, "cancelled")
    assert [each.read_payload() for each in start()] == [{"version": 3}]


class TestDebounce:
    def test_it_starts_after_the_latest_enqueue_with_the_newest_payload_and_options(self, clock):
        first = enqueue(1, debounce=60, timeout=5)
        clock.shift(50)

        again = enqueue(2, debounce=60, priority=7)

        assert (again, again.created, again.payload) == (first, False, {"version": 2})
        first.refresh_from_db()
        assert (first.run_at, first.priority, first.timeout) == (at("08:01:50"), 7, None)
        assert drain(at("08:01:49")).claimed == 0
        assert drain(at("08:01:50")).completed == 1

    def test_it_starts_at_most_ten_periods_after_the_first(self, clock):
        for version in range(1, 16):
            enqueue(version, debounce=60)
            clock.shift(50)
            drain()
        clock.shift(60)
        drain()

        assert [each.result["version"] for each in Job.objects.order_by("id")] == [12, 15]

    @pytest.mark.parametrize("history", ["not debounced", "running", "retrying", "snoozed"])
    def test_any_other_holder_keeps_its_payload_and_is_followed(self, clock, history):
        holder = enqueue(1) if history == "not debounced" else enqueue(1, debounce=0)
        running = [] if history == "not debounced" else start()
        if history == "retrying":
            end(running.pop(), "failed")
        elif history == "snoozed":
            end(running.pop(), "snoozed", resume_at=ago(-5))

        successor = enqueue(2, debounce=0)

        assert successor.created
        assert enqueue(3, debounce=0) == successor
        clock.shift(60)
        [first] = running or start()
        assert (first.job_id, start()) == (holder.pk, [])
        end(first)
        assert [each.read_payload() for each in start()] == [{"version": 3}]
        holder.refresh_from_db()
        assert holder.payload == {"version": 1}

    @pytest.mark.parametrize("ending", ["failed", "cancelled", "deleted"])
    def test_a_successor_follows_however_its_holder_ends(self, db, ending):
        holder = enqueue(1, max_attempts=1)
        successor = enqueue(2, debounce=0)
        if ending == "failed":
            end(*start(), "failed")
        else:
            holder.cancel() if ending == "cancelled" else holder.delete()

        assert [each.job_id for each in start()] == [successor.pk]

    def test_its_deadline_counts_from_when_its_holder_ended(self, clock):
        enqueue(1)
        [running] = start()
        enqueue(2, debounce=0, start_within=60)
        clock.shift(3600)
        end(running)

        assert drain().completed == 1

    def test_neither_rescheduling_nor_a_replay_lets_it_run_beside_its_holder(self, db):
        enqueue(1)
        successor = enqueue(2, debounce=600)
        [running] = start()

        assert successor.reschedule()
        assert start() == []
        successor.cancel()
        with pytest.raises(JobConflict):
            successor.replay()
        end(running)
        assert successor.replay()
        assert not enqueue(3).created

    @pytest.mark.parametrize(
        ("options", "reason"),
        [
            ({"debounce": 5}, "needs a unique_key"),
            ({"debounce": 5, "unique_key": "a", "delay": 1}, "no run_at or delay"),
            ({"debounce": 0, "unique_key": "a", "run_at": at("09:00")}, "no run_at or delay"),
            ({"debounce": -1, "unique_key": "a"}, "between 0 seconds"),
        ],
    )
    def test_a_refusal_names_its_cause(self, db, options, reason):
        with pytest.raises(InvalidInputError, match=reason):
            Job.objects.enqueue("echo", **options)


@pytest.mark.skipif(connection.vendor == "sqlite", reason="There every claim waits for the commit")
@pytest.mark.parametrize("debounce", [None, 0])
def test_a_holder_that_absorbs_an_enqueue_waits_for_its_transaction(transactional_db, debounce):
    holder, claimed = enqueue(debounce=debounce), []

    with transaction.atomic():
        assert enqueue(debounce=debounce) == holder
        in_another_connection(lambda: claimed.extend(start()))

    assert claimed == []
    assert [each.job_id for each in start()] == [holder.pk]


@pytest.mark.skipif(connection.vendor == "sqlite", reason="It has one writer at a time")
@pytest.mark.parametrize("debounce", [None, 0])
def test_a_refused_insert_does_not_wait_for_the_worker_that_is_ending_the_holder(
    transactional_db, monkeypatch, debounce
):
    """On MySQL the refusal locks the key, which that worker needs, so they would deadlock."""
    holder, is_locked = enqueue(1, debounce=0), threading.Event()
    [running] = start()
    # As if the key had been taken just after the enqueue looked for a holder.
    monkeypatch.setattr(type(dialect_of("default")), "locks_duplicates", False)

    def end_it():
        try:
            with transaction.atomic():
                Job.objects.select_for_update().get(pk=holder.pk)
                is_locked.set()
                end(running)
        finally:
            connections.close_all()

    def after_the_refusal(execute, sql, *more):
        try:
            return execute(sql, *more)
        except IntegrityError:
            endings.append(worker.submit(end_it))
            assert is_locked.wait(DEADLINE)
            raise

    endings = []
    with ThreadPoolExecutor(1) as worker:
        with transaction.atomic(), connection.execute_wrapper(after_the_refusal):
            enqueue(2, debounce=debounce)
        [ending] = endings
        ending.result()

    assert statuses()[0] == "completed"
    assert debounce is None or [each.read_payload() for each in start()] == [{"version": 2}]


def test_a_worker_does_not_start_a_holder_before_the_edit_that_it_absorbed_commits(fleet):
    holder = enqueue(delay=0.5)
    fleet.start()

    with transaction.atomic():
        Job.objects.filter(pk=holder.pk, name="nothing").update(worker="")
        is_absorbed = enqueue() == holder and Job.objects.get(pk=holder.pk).attempts == 0
        wait_until(lambda: our_clock.now() > holder.run_at + timedelta(seconds=2))
        committed_at = our_clock.now()

    wait_until(Job.objects.filter(status="completed").exists)
    assert is_absorbed
    assert Job.objects.get().started_at >= committed_at


@pytest.mark.parametrize("seed", range(3))
def test_races_serve_the_last_request_and_never_run_two_at_once(transactional_db, seed):
    """Each thread has a connection. The workers retry, snooze, die, cancel and replay.

    InnoDB can deadlock two transactions that take one key. A real worker then tries again, and the
    manual asks the same of a transaction that enqueues.
    """
    overlaps, is_done = [], []
    retrying = partial(retry_deadlocks, "default")

    def request():
        chance = random.Random(seed)
        for version in range(1, 61):
            ask = partial(enqueue, version, debounce=0, max_attempts=2, retry_delay=0)
            ask() if chance.random() < 0.5 else retrying(transaction.atomic(ask))
        is_done.append(True)

    def work(number):
        chance = random.Random(f"{seed} {number}")
        while not is_done:
            for running in retrying(start):
                overlaps.append(Job.objects.filter(status="processing").count())
                match chance.randrange(6):
                    case 0:
                        retrying(partial(end, running, "failed"))
                    case 1:
                        retrying(partial(end, running, "snoozed", resume_at=ago(0)))
                    case 2:
                        retrying(partial(rescue_orphans, our_clock.now()))
                    case 3:
                        Job.objects.filter(pk=running.job_id).cancel()
                retrying(partial(end, running))
            if chance.random() < 0.2:
                replay(Job.objects.all())

    def closing(action, *arguments):
        try:
            action(*arguments)
        finally:
            is_done.append(True)
            connections.close_all()

    with ThreadPoolExecutor(3) as threads:
        tasks = [threads.submit(closing, work, 1), threads.submit(closing, work, 2)]
        for task in [threads.submit(closing, request), *tasks]:
            task.result()

    assert max(overlaps, default=0) <= 1
    assert Job.objects.filter(status__in=ACTIVE).count() <= 2
    assert {"version": 60} in [each.payload for each in Job.objects.all()]
    rescue_orphans(our_clock.now())
    drain()
    assert not Job.objects.filter(status__in=ACTIVE)
    assert all(each.history.exists() for each in Job.objects.all() if each.payload["version"] == 60)
