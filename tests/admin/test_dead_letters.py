from datetime import timedelta

from django.contrib.admin.models import LogEntry

from django_cron_jobs import testing
from django_cron_jobs.admin.jobs import causes
from django_cron_jobs.models import Job
from django_cron_jobs.util import clock

from .support import ROOT, dead_letters, fresh


def groups(page):
    found = page.response.context["cl"].causes.groups
    return [
        (each["name"], each["error_type"], each["error_place"], each["count"]) for each in found
    ]


def test_failures_from_one_bug_are_one_line(operator):
    for number in range(3):
        Job.objects.enqueue("fail", {"message": f"order {number}"}, max_attempts=1)
    Job.objects.enqueue("give_up")
    testing.drain()

    page = operator.open("deadletter/")

    assert [(name, count) for name, *_, count in groups(page)] == [("fail", 3), ("give_up", 1)]
    assert "fail ValueError: order 2" in page.text
    assert len(operator.open(page.link_to("name=fail$")).listed) == 3


def test_the_totals_and_each_groups_first_and_last_time(operator):
    now = clock.now()
    dead_letters(finished_at=now - timedelta(days=9), resolved_at=now)
    dead_letters(finished_at=now - timedelta(days=3))
    dead_letters(finished_at=now - timedelta(hours=2))

    page = operator.open("deadletter/")

    assert "Unresolved 2 Total 3 Oldest unresolved 3 d ago" in page.text
    assert page.text.index("in fail 2 3 d ago") < page.text.index("2 h ago")
    lists = [operator.open(f"deadletter/?show={show}").listed for show in ("", "resolved", "all")]
    assert list(map(len, lists)) == [2, 1, 3]


def test_replaying_a_group_touches_nothing_else(operator):
    group = dead_letters(3, error_place="")
    others = [
        *dead_letters(error_place="", resolved_at=clock.now()),
        *dead_letters(error_place="", error_type="KeyError"),
        *dead_letters(error_place="", name="Fail"),
    ]

    page = operator.open("deadletter/").press("Replay all: fail, ValueError")

    assert "Replayed 3 jobs: fail." in page.text
    assert {fresh(job).status for job in group} == {"pending"}
    assert {fresh(job).status for job in others} == {"failed"}
    entries = LogEntry.objects.filter(user=operator.user)
    assert {entry.get_edited_object() for entry in entries} == set(group)


def test_resolving_a_group_spares_failures_that_nobody_has_seen(operator):
    seen = dead_letters(2)
    page = operator.open("deadletter/")
    unseen = dead_letters()

    page.press("Resolve all: fail, ValueError")

    assert [bool(fresh(job).resolved_at) for job in seen + unseen] == [True, True, False]


def test_a_selection_or_one_letter_is_replayed_or_resolved(operator_with):
    operator = operator_with("change_deadletter")
    letters = dead_letters(5)

    operator.open("deadletter/").apply("replay", letters[0])
    operator.open("deadletter/").apply("resolve", letters[1])
    operator.open(f"deadletter/{letters[2].pk}/change/").press("Replay")
    operator.open(f"deadletter/{letters[3].pk}/change/").press("Resolve")

    states = [(job.status, bool(job.resolved_at)) for job in map(fresh, letters)]
    assert states == [("pending", False), ("failed", True)] * 2 + [("failed", False)]


def test_a_replayed_letter_leads_on_to_its_job(operator):
    [letter] = dead_letters()

    page = operator.open(f"deadletter/{letter.pk}/change/").press("Replay")

    assert page.url == f"{ROOT}job/{letter.pk}/change/?"


def test_a_blocked_replay_names_the_holder_and_the_rest_go_on(operator):
    blocked = Job.objects.enqueue("give_up", unique_key="k")
    free = Job.objects.enqueue("give_up")
    testing.drain()
    holder = Job.objects.enqueue("give_up", unique_key="k")

    page = operator.open("deadletter/").press(f"Replay all: give_up, {fresh(free).error_type}")

    assert f"1 job was not replayed: {holder} is active, and has the same unique key" in page.text
    assert [fresh(blocked).status, fresh(free).status] == ["failed", "pending"]
    assert LogEntry.objects.get().object_id == str(free.pk)


def test_a_flood_is_counted_in_part_and_resolved_whole(operator, monkeypatch):
    monkeypatch.setattr(causes, "MAX_GROUPED", 3)
    for minutes in range(6):
        dead_letters(finished_at=clock.now() - timedelta(minutes=minutes))

    page = operator.open("deadletter/")
    assert "Only the newest dead letters are counted" in page.text

    assert "Resolved 6 jobs: fail." in page.press("Resolve all: fail, ValueError").text
