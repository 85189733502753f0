"""`gather`: a parent and its children."""

import threading
from datetime import timedelta

import pytest
from django.core import mail
from django.db import connection, connections
from django.test.utils import CaptureQueriesContext

from django_cron_jobs import ChildJobsFailed, InvalidInputError, Limit, gather, job, signals, step
from django_cron_jobs.engine import hooks, upkeep
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.engine.jobs import gathering, prune
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.monitoring.alerts import Alerts
from django_cron_jobs.testing import drain, tick
from django_cron_jobs.util import clock as our_clock
from tests import rows
from tests.engine.test_limiting import complete
from tests.sandbox.jobs import echo, give_up
from tests.schedules import at, upsert

from .support import Calls, enqueue, fresh

pytestmark = pytest.mark.django_db


def parent_of(make, **options):
    return enqueue(lambda: [each.status for each in gather("all", make, **options)])


def waiting_parent(count=2, **options):
    parent = parent_of(lambda: echo.using(**options).enqueue_many([{}] * count))
    tick()
    assert fresh(parent).awaits_children
    return parent, list(parent.children.order_by("id"))


def test_stages_follow_each_other_and_each_makes_its_children_once():
    calls = Calls()

    def handler():
        first = gather("first", lambda: calls.note("made", echo.enqueue_many([{"n": 1}, {"n": 2}])))
        total = sum(each.result["n"] for each in first)
        return gather("second", lambda: echo.enqueue(total=total)).get().result

    parent = enqueue(handler, max_attempts=1)
    drain(interrupt=True)

    assert (fresh(parent).result, parent.attempts, calls["made"]) == ({"total": 3}, 1, 1)
    assert [each.parent for each in Job.objects.exclude(pk=parent.pk)] == [parent] * 3


def test_no_children_is_no_wait_and_a_job_that_is_not_returned_is_no_child():
    parent = parent_of(lambda: echo.using(delay=3600).enqueue() and [])
    tick()

    assert (fresh(parent).result, Job.objects.get(name="echo").parent) == ([], None)


def test_a_family_under_one_limit_nests_to_the_stated_depth(monkeypatch):
    monkeypatch.setattr(gathering, "MOST_GENERATIONS", 3)

    @job("nest", limit=Limit("one", running=1))
    def nest(depth):
        if depth:
            gather("deeper", nest.enqueue, depth - 1)

    allowed, too_deep = nest.enqueue(3), nest.enqueue(4)
    drain()

    assert (fresh(allowed).status, fresh(too_deep).status) == ("completed", "failed")
    assert Job.objects.filter(last_error__contains="nested only 3 deep").count() == 1


@pytest.mark.parametrize("ending", ["failed", "cancelled", "expired", "unknown", "deleted"])
def test_however_a_child_ends_the_parent_goes_on_once(clock, ending):
    caught, name = [], {"failed": "give_up", "unknown": "stranger"}.get(ending, "echo")
    within = 1 if ending == "expired" else None

    def handler():
        try:
            gather("all", lambda: [echo.enqueue(), Job.objects.enqueue(name, start_within=within)])
        except ChildJobsFailed as error:
            caught.append(list(error.jobs))
            raise

    parent = enqueue(handler)
    tick()
    child = parent.children.latest("id")
    if ending in ("cancelled", "deleted"):
        child.cancel() if ending == "cancelled" else child.delete()
    clock.shift(1000)
    drain()

    assert caught == [[] if ending == "deleted" else [child]]
    assert "1 of the 2 children of the step 'all' did not complete" in fresh(parent).last_error


def test_without_check_the_parent_decides_and_a_resolved_dead_letter_passes_it(clock):
    lenient = parent_of(give_up.enqueue, check=False)
    strict = enqueue(lambda: gather("all", give_up.enqueue).count(), "strict")
    tick()
    tick()
    strict.children.resolve()
    drain()

    assert (fresh(lenient).result, fresh(strict).result) == (["failed"], 1)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: [echo.enqueue(), echo.using(unique_key="held").enqueue()], "not a new job"),
        (lambda: [echo.enqueue(), Job.objects.get(unique_key="held")], "not a new job"),
        (lambda: echo.using(unique_key="held", debounce=0).enqueue(), "successor"),
        (lambda: [echo.enqueue().pk], "which is not a job"),
        (lambda: echo.enqueue() and None, "and not new jobs"),
    ],
)
def test_what_is_not_a_new_job_is_refused_and_no_child_is_made(make, words):
    echo.using(unique_key="held", delay=3600).enqueue()
    parent = parent_of(make)
    drain()

    assert (fresh(parent).status, Job.objects.count()) == ("failed", 2)
    assert words in parent.last_error


def test_rescheduling_does_not_end_the_wait():
    parent, _ = waiting_parent(delay=3600)

    assert not parent.reschedule()
    assert parent.awaits_children


def test_a_schedules_run_covers_its_children(clock):
    job("fan")(lambda: gather("all", echo.using(delay=5400).enqueue).count())
    upsert(job_name="fan", cron="0 * * * *")

    drain(at("09:00"))
    drain(at("10:00"))
    assert (JobSchedule.objects.get().run_count, Job.objects.filter(status="skipped").count()) == (
        0,
        1,
    )
    drain(at("10:31"))
    assert JobSchedule.objects.get().last_result == "completed"


def test_a_replay_of_the_parent_replays_the_children_that_failed_it():
    calls = Calls()
    flaky = job("flaky", max_attempts=1)(lambda n: calls.fail_once(n) if n else calls.note(n))
    parent = parent_of(lambda: flaky.enqueue_many({"n": n} for n in range(3)))
    drain()

    assert Job.objects.unresolved().replay() >= 1
    drain()

    assert (fresh(parent).result, calls) == (["completed"] * 3, {0: 1, 1: 2, 2: 2})


@pytest.mark.parametrize("meanwhile", ["nothing", "resolve", "replay"])
def test_a_failure_that_the_parent_has_dealt_with_stays_a_failure(meanwhile):
    calls = Calls()
    card = job("card", max_attempts=1)(lambda: calls.fail_once("card"))

    def handler():
        try:
            gather("card", card.enqueue)
        except ChildJobsFailed as failure:
            gather("bank", echo.enqueue)
            calls.fail_once("receipt")
            return [each.name for each in failure.jobs]

    parent = enqueue(handler, max_attempts=1)
    drain()
    if meanwhile != "nothing":
        getattr(Job.objects.get(name="card"), meanwhile)()
        drain()
    parent.replay()
    drain()

    assert (fresh(parent).result, calls["card"]) == (["card"], 1 + (meanwhile == "replay"))


def test_a_failure_that_the_parent_raises_again_is_replayed():
    calls = Calls()
    card = job("card", max_attempts=1)(lambda: calls.fail_once("card"))

    def handler():
        try:
            gather("card", card.enqueue)
        except ChildJobsFailed:
            step("apologise", calls.note, "apologise")
            raise

    parent = enqueue(handler)
    drain()
    parent.replay()
    drain()

    assert (fresh(parent).status, calls) == ("completed", {"card": 2, "apologise": 1})


def test_a_cancel_reaches_all_descendants_and_a_replay_undoes_only_that():
    middle = job("middle")(lambda: gather("all", echo.using(queue="q", delay=60).enqueue).count())
    parent = parent_of(lambda: middle.enqueue_many([{}] * 2), check=False)
    drain()
    unwanted, wanted = parent.children.order_by("id")
    unwanted.cancel()

    assert Job.objects.filter(pk=parent.pk).cancel() == 1
    assert set(Job.objects.values_list("status", flat=True)) == {"cancelled"}
    assert fresh(parent).run_at == parent.finished_at
    parent.replay()
    drain()

    assert fresh(parent).result == ["cancelled", "completed"]
    assert wanted.children.get().status == "completed"


def test_a_whole_family_can_be_cancelled_and_resumed_or_started_over_in_bulk():
    parent = parent_of(lambda: [echo.enqueue(), give_up.enqueue()], check=False)
    tick()
    assert Job.objects.cancel() == 3
    parent.replay()
    drain()
    assert fresh(parent).result == ["completed", "failed"]

    Job.objects.all().delete()
    strict = enqueue(lambda: gather("all", give_up.enqueue), "strict")
    drain()
    assert Job.objects.replay(restart=True) == 1
    assert fresh(strict).status == "pending"


def test_starting_over_leaves_no_old_descendant_to_be_replayed():
    job("middle")(lambda: gather("inner", give_up.enqueue))
    parent = parent_of(lambda: Job.objects.enqueue("middle"))
    drain()
    assert Job.objects.unresolved().count() == 3

    parent.replay(restart=True)

    assert not Job.objects.unresolved().exists()


def test_a_backfill_repeats_saved_work_only_when_told_to(clock, caplog):
    job("close")(lambda: gather("all", lambda: [echo.enqueue(), give_up.enqueue()]))
    due = upsert(name="books", job_name="close").next_run_at
    clock.move_to(due + timedelta(minutes=1))
    drain()

    assert JobSchedule.objects.backfill("books", due, due) == 0
    assert "1 run(s) stopped after saving" in caplog.text
    old = list(Job.objects.unresolved())
    assert (len(old), drain().claimed) == (2, 0)

    assert JobSchedule.objects.backfill("books", due, due, again=True) == 1
    drain()
    assert Job.objects.filter(name="echo").count() == 2
    assert all(fresh(each).resolved_at for each in old)


def test_children_that_were_being_made_as_the_cancel_came_are_cancelled_too():
    def make():
        Job.objects.filter(name="durable").cancel()
        return echo.using(delay=3600).enqueue()

    parent = parent_of(make)
    drain()

    assert (fresh(parent).status, parent.children.get().status) == ("cancelled", "cancelled")


def test_a_parent_waits_for_a_replayed_child_but_not_once_it_has_gone_on():
    calls = Calls()

    def handler():
        gather("all", lambda: [give_up.enqueue(), echo.using(delay=60).enqueue()], check=False)
        step("after", calls.note, "after")

    parent = enqueue(handler)
    drain()
    failed, slow = parent.children.order_by("id")
    failed.replay()
    failed.reschedule(delay=3600)
    slow.reschedule()
    drain()
    assert fresh(parent).awaits_children

    failed.reschedule()
    drain()
    failed.replay()
    drain()
    assert (fresh(parent).status, calls["after"]) == ("completed", 1)


def test_children_stay_while_their_parent_may_resume(clock):
    parent = parent_of(lambda: [echo.enqueue(), give_up.enqueue()])
    drain()
    clock.shift(timedelta(days=30))
    assert sum(prune.prune()) == 0

    parent.children.filter(name="echo").delete()
    with pytest.raises(InvalidInputError, match="can only start over"):
        parent.replay()
    parent.children.replay()
    with pytest.raises(InvalidInputError, match="is active"):
        parent.replay(restart=True)
    assert fresh(parent).status == "failed"

    drain()
    assert parent.replay(restart=True)
    assert not parent.children.exists()


def test_many_failed_children_and_then_their_parent_make_one_alert(clock, admins, listen):
    heard, alerts = listen(signals.alert_raised), Alerts(rows.worker().name)
    parent = parent_of(lambda: give_up.enqueue_many([{}] * 30))

    for _ in range(4):
        tick()
        alerts.review(our_clock.now())
        alerts.wait_for_mail(10)

    assert fresh(parent).status == "failed"
    assert [each["names"] for each in heard] == [["durable"]]
    assert "no such customer" in mail.outbox[0].body


def test_waiting_parents_cost_upkeep_no_statements():
    [task] = [each for each in upkeep.tasks(rows.worker()) if each.name == "families"]

    def statements():
        with CaptureQueriesContext(connection) as queries:
            assert task.run(our_clock.now()) == 0
        return len(queries)

    without = statements()
    waiting_parent(delay=3600)
    assert statements() == without == 1


def together(*works):
    def run(work):
        try:
            work()
        finally:
            connections.close_all()

    threads = [threading.Thread(target=run, args=[work]) for work in works]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


@pytest.mark.django_db(transaction=True)
def test_the_last_two_children_wake_their_parent_though_they_end_at_once(monkeypatch):
    parent, _ = waiting_parent()
    claims, barrier = [claiming.claim(name, 1) for name in "ab"], threading.Barrier(2)
    if connection.vendor != "sqlite":  # There, one has to commit before the other can begin.
        monkeypatch.setattr(hooks, "before_finish_commits", lambda verdicts: barrier.wait(20))

    together(*(lambda each=each: complete(each) for each in claims))

    assert fresh(parent).status == "pending"


@pytest.mark.django_db(transaction=True)
def test_a_cancel_that_races_the_last_child_is_never_undone():
    for number in range(8):
        parent = enqueue(lambda: gather("all", echo.enqueue).count(), f"parent-{number}")
        tick()
        claims = claiming.claim("w", 1)

        together(lambda claims=claims: complete(claims), parent.cancel)
        drain()

        assert (fresh(parent).status, parent.history.count()) == ("cancelled", 1)
