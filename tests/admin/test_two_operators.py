"""An action on a state that its page did not show says what that state is, and asks."""

from datetime import timedelta

import pytest

from django_cron_jobs import queues, testing
from django_cron_jobs.models import Job, JobSchedule, QueuePause
from tests.schedules import at

from .support import dead_letters, fresh, schedule

pytestmark = pytest.mark.usefixtures("clock")
NOT_SHOWN = "Nothing has been done yet, because your page did not show this:"


def pause_for(operator, row, until):
    return operator.open(f"jobschedule/{row.pk}/pause-until/").press("Pause", until=until)


def test_unticking_enabled_during_a_colleagues_pause_switches_it_off_for_good(operator, colleague):
    row = schedule()
    form = operator.look_at(row)
    pause_for(colleague, row, "2h")

    question = form.press("Save", enabled=None, description="two\r\nlines")

    assert f"{NOT_SHOWN} “nightly” is paused until Wed 2027-01-13 10:00:00 UTC." in question.text
    assert (fresh(row).paused_until, fresh(row).description) == (at("10:00"), "")
    question.press("Disable it anyway")
    testing.tick(at("11:00"))
    assert (fresh(row).enabled, fresh(row).paused_until) == (False, None)
    assert fresh(row).description == "two\nlines"


def test_an_edit_of_another_field_leaves_a_colleagues_pause(operator, colleague):
    row = schedule()
    form = operator.look_at(row)
    pause_for(colleague, row, "2h")

    form.press("Save", description="edited")

    assert (fresh(row).paused_until, fresh(row).description) == (at("10:00"), "edited")


def test_pause_until_asks_before_it_gives_a_disabled_schedule_an_end(operator):
    row = schedule(enabled=False)

    question = pause_for(operator, row, "2h")

    assert "“nightly” is disabled, with no end." in question.text
    assert "it will resume by itself on Wed 2027-01-13 10:00:00 UTC" in question.text
    assert fresh(row).paused_until is None
    question.press("Pause it anyway")
    assert fresh(row).paused_until == at("10:00")


@pytest.mark.parametrize("path", ["", "jobschedule/", "jobschedule/{pk}/change/"])
@pytest.mark.parametrize(
    ("was_enabled", "button", "answer", "outcome"),
    [
        (True, "Disable", "Disable it anyway", (False, None, 0)),
        (True, "Run now", "Run it anyway", (False, at("10:00"), 1)),
        (False, "Enable", "Enable it anyway", (True, None, 0)),
    ],
)
def test_each_button_asks_about_a_newer_pause(operator, path, was_enabled, button, answer, outcome):
    row = schedule(enabled=was_enabled)
    page = operator.open(path.format(pk=row.pk))
    JobSchedule.objects.set_enabled("nightly", False, until=at("10:00"))

    def state():
        return fresh(row).enabled, fresh(row).paused_until, Job.objects.count()

    question = page.press(f"{button}: nightly")

    assert state() == (False, at("10:00"), 0)
    question.press(answer)
    assert state() == outcome


def test_a_selection_waits_whole_and_is_asked_about_again_after_another_change(operator):
    first, second = schedule("first", enabled=False), schedule("second", enabled=False)
    page = operator.open("jobschedule/")
    JobSchedule.objects.set_enabled("second", False, until=at("10:00"))

    question = page.apply("enable", first, second)
    JobSchedule.objects.set_enabled("second", False, until=at("12:00"))
    again = question.press("Enable it anyway")

    assert "“second” is paused until Wed 2027-01-13 12:00:00 UTC." in again.text
    assert not JobSchedule.objects.filter(enabled=True)
    again.press("Enable it anyway")
    assert JobSchedule.objects.filter(enabled=True).count() == 2


def test_a_second_pause_of_a_queue_asks_before_it_shortens_the_first(operator):
    queues.pause("default")

    question = operator.open("job/pause-queue/").press("Pause", queue="queue:default", until="1h")

    assert f"{NOT_SHOWN} The queue default is paused." in question.text
    assert QueuePause.objects.get().until is None
    question.press("Replace it")
    assert QueuePause.objects.get().until == at("09:00")


def test_resume_on_an_old_page_asks_before_it_lifts_a_newer_pause(operator, clock):
    queues.pause("mail")
    page = operator.open()
    queues.resume("mail")
    clock.shift(60)
    queues.pause("mail")

    question = page.press("Resume: queue mail")

    assert "Somebody has paused it again since." in question.text
    assert QueuePause.objects.in_force()
    question.press("Resume anyway")
    assert not QueuePause.objects.in_force()


def test_replay_asks_about_a_dead_letter_that_a_colleague_has_resolved(operator, colleague):
    [job] = dead_letters()
    page = operator.look_at(job)
    colleague.look_at(job).press("Resolve")

    question = page.press("Replay")

    assert f"{job} has been resolved." in question.text
    assert fresh(job).status == "failed"
    question.press("Replay anyway")
    assert fresh(job).status == "pending"


@pytest.mark.parametrize("button", ["Resolve all", "Replay all"])
def test_a_groups_button_keeps_to_the_lists_day(operator, button):
    earlier = dead_letters(3, run_at=at("08:00") - timedelta(days=2))
    dead_letters(2)
    page = operator.open("deadletter/?day=2027-01-13")

    [group] = page.response.context["cl"].causes.groups
    assert group["count"] == len(operator.open(group["url"]).listed) == 2
    page.press(f"{button}: fail, ValueError")

    assert set(Job.objects.unresolved()) == set(earlier)
