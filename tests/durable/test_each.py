"""`each` over querysets and other iterables."""

import gc
import tracemalloc

import pytest
from django.contrib.auth.models import Group, User
from django.db.models import Count

from django_cron_jobs import each
from django_cron_jobs.handlers import iteration
from django_cron_jobs.testing import drain, tick

from .support import Calls, credit, credits, enqueue, fresh, users

pytestmark = pytest.mark.django_db
both_ways = pytest.mark.parametrize("atomic", [False, True])


@pytest.fixture(autouse=True)
def _small_pages(monkeypatch):
    monkeypatch.setattr(iteration, "PAGE_SIZE", 4)


@both_ways
@pytest.mark.parametrize("size", [None, 3])
@pytest.mark.parametrize(
    "items",
    [
        lambda: User.objects,
        lambda: User.objects.order_by("pk").annotate(n=Count("groups")),
        lambda: User.objects.values("username"),
        lambda: User.objects.values_list("username", flat=True),
        lambda: User.objects.values_list("username", "id", named=True),
        lambda: User.objects.values_list(),
        lambda: list(User.objects.order_by("pk")),
        lambda: ({"number": number, "tags": {"a", "b"}} for number in range(10)),
    ],
)
def test_each_item_is_done_once_in_order_through_every_interruption(items, size, atomic):
    users(10)
    seen, source = [], items()
    expected = list(source.order_by("pk") if hasattr(source, "order_by") else source)

    row = enqueue(lambda: each("all", items(), seen.append, size=size, atomic=atomic))
    drain(interrupt=True)

    assert seen == ([expected[at : at + 3] for at in range(0, 10, 3)] if size else expected)
    assert (fresh(row).result, row.attempts) == (10, 1)
    assert row.history.count() > 4


@both_ways
def test_an_error_names_its_item_which_is_not_passed(atomic):
    calls, everyone = Calls(), users(6)
    bad = User.objects.get(username=everyone[3].username)

    def pay(user):
        if user == bad:
            calls.fail_once("bank")
        credit(user)

    row = enqueue(lambda: each("pay", User.objects.all(), pay, atomic=atomic))
    tick()
    assert fresh(row).last_error == f"ConnectionError: bank (at User {bad.pk})"
    assert (row.current_step, row.progress["done"], row.progress["total"]) == ("pay", 3, 6)

    tick()
    assert (credits(), fresh(row).result) == ([1] * 6, 6)


@both_ways
def test_rows_may_be_changed_or_deleted_as_they_are_walked(atomic):
    users(10)
    row = enqueue(lambda: each("purge", User.objects.all(), User.delete, atomic=atomic))
    drain(interrupt=True)

    assert (fresh(row).result, User.objects.count()) == (10, 0)


def test_an_atomic_loop_reads_each_row_again():
    users(4)
    seen = []

    def pay(user):
        seen.append((user.username, user.first_name))
        User.objects.filter(username="u001").delete()
        User.objects.filter(username="u002").update(is_active=False)
        User.objects.update(first_name="new")

    row = enqueue(lambda: each("pay", User.objects.filter(is_active=True), pay, atomic=True))
    drain()

    assert (seen, fresh(row).result) == ([("u000", ""), ("u003", "new")], 2)


@both_ways
def test_a_join_that_repeats_a_row_gives_it_once(atomic):
    users(3)
    groups = [Group.objects.create(name=name) for name in "abc"]
    for user in User.objects.all():
        user.groups.set(groups)

    enqueue(lambda: each("pay", User.objects.filter(groups__in=groups), credit, atomic=atomic))
    drain()

    assert credits() == [1] * 3


@pytest.mark.parametrize("after", [["a", "x", "c"], ["a"], ["z", "a", "b", "c"]])
def test_a_list_that_has_changed_fails_the_job_for_good(after):
    versions, calls = [after, ["a", "b", "c"]], Calls()

    def send(item):
        return calls.fail_once(item) if item == "c" else calls.note(item)

    row = enqueue(lambda: each("send", versions.pop(), send))
    drain()

    assert (fresh(row).status, calls) == ("failed", {"a": 1, "b": 1, "c": 1})
    assert "Step 'send': it had done 2 items" in row.last_error


def test_a_function_may_change_its_item():
    row = enqueue(lambda: each("empty", [{"a": 1}, {"b": 2}], dict.clear))
    drain(interrupt=True)

    assert fresh(row).result == 2


@pytest.mark.parametrize(
    ("items", "words"),
    [
        (lambda: User.objects.all()[:5], "sliced"),
        (lambda: User.objects.order_by("username"), "no other order"),
        (lambda: User.objects.order_by("-pk"), "no other order"),
        (lambda: User.objects.values("is_staff").distinct(), "groups rows"),
        (lambda: User.objects.union(User.objects.all()), "combines"),
        (lambda: {1, 2}, "sorted()"),
        (lambda: None, "not a queryset or an iterable"),
    ],
)
def test_what_cannot_be_resumed_is_refused_by_name(items, words):
    row = enqueue(lambda: each("mail", items(), print))
    drain()

    assert (fresh(row).status, row.attempts) == ("failed", 1)
    assert "Step 'mail': " in row.last_error
    assert words in row.last_error


def test_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr(iteration, "PAGE_SIZE", 100)
    users(3000)

    def peak(rows):
        each("warm", rows, id)  # Caches are filled once, whatever the size.
        gc.collect()  # This also empties the free lists, whose objects would not be counted.
        tracemalloc.start()
        each("read", rows, lambda row: gc.collect(0))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    first = User.objects.order_by("pk")[300].pk
    assert peak(User.objects.all()) < 2 * peak(User.objects.filter(pk__lt=first))


def test_a_function_that_would_run_nothing_is_refused():
    async def send(item):
        pass

    row = enqueue(lambda: each("send", [1], lambda item: send(item)))
    drain()

    assert "Step 'send': its function is async" in fresh(row).last_error
