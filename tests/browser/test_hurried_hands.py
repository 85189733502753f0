"""Double clicks and real typing. Clicks go by position, since a selector follows a moved button."""

import pytest
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from django_cron_jobs.models import Job, JobSchedule

from ..admin.support import dead_letters, fresh, schedule
from ..sandbox import ledger
from ..worker.support import HANDLERS


def click_twice(page, button, pause):
    """Returns how many forms were sent."""
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request))
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    spot = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.click(*spot)
    page.wait_for_timeout(pause)
    page.mouse.click(*spot)
    expect(page.locator(".messagelist")).to_be_attached()
    page.wait_for_load_state()
    return len(posts)


def retype(page, label, text):
    page.get_by_label(label).click()
    page.keyboard.press("Control+A")
    page.keyboard.type(text)


@pytest.mark.parametrize(("path", "pause"), [("", 0), ("", 1000), ("jobschedule/", 400)])
def test_a_double_click_pauses_one_schedule_and_the_page_keeps_its_place(open_page, path, pause):
    for number in range(20):
        schedule(f"schedule-{number:02}")
    page = open_page(path, viewport={"width": 1300, "height": 600})
    button = page.get_by_role("button", name="Disable: schedule-15")
    button.scroll_into_view_if_needed()
    top = button.bounding_box()["y"]

    assert click_twice(page, button, pause) == 1

    assert JobSchedule.objects.get(enabled=False).name == "schedule-15"
    expect(page.locator(".messagelist")).to_have_text("Disabled “schedule-15”.")
    assert abs(page.get_by_role("button", name="Enable:").bounding_box()["y"] - top) < 3


@pytest.mark.parametrize("script", [True, False])
def test_a_double_click_resolves_one_group_and_does_not_cancel_a_replay(open_page, script):
    dead_letters(2)
    [other] = dead_letters(name="echo")
    page = open_page("deadletter/", java_script_enabled=script)

    click_twice(page, page.get_by_role("button", name="Resolve all: fail"), 700)
    assert Job.objects.unresolved().get() == other

    page.goto(f"./job/{other.pk}/change/")
    click_twice(page, page.get_by_role("button", name="Replay"), 700)
    assert fresh(other).status == "pending"


def test_a_duration_is_saved_as_it_was_typed(open_page):
    row = schedule()
    page = open_page(f"jobschedule/{row.pk}/change/")

    for typed, seconds, shown in ("10 minutes", 600, "10m"), ("01:30:00", 5400, "1h30m"):
        page.get_by_text("Queue, retries and timeout").click()
        retype(page, "Timeout:", f"{typed}\n")
        expect(page.get_by_text("was changed successfully")).to_be_visible()
        assert fresh(row).timeout == seconds
        page.goto(f"./jobschedule/{row.pk}/change/")
        expect(page.get_by_label("Timeout:")).to_have_value(shown)


def test_going_back_to_a_form_and_saving_undoes_no_pause(open_page):
    row = schedule()
    page = open_page(f"jobschedule/{row.pk}/change/")
    page.locator("#cron-tabs").get_by_role("link", name="Jobs").click()
    page.wait_for_url("**/job/")
    JobSchedule.objects.set_enabled(row.name, False)

    page.go_back()
    retype(page, "Cron:", "0 4 * * *\n")

    expect(page.get_by_text("was changed successfully")).to_be_visible()
    assert (fresh(row).cron, fresh(row).enabled) == ("0 4 * * *", False)


def test_unsaved_typing_is_not_lost_without_a_warning(open_page):
    page, warnings = open_page(f"jobschedule/{schedule().pk}/change/"), []
    page.on("dialog", lambda dialog: (warnings.append(dialog.type), dialog.dismiss()))
    retype(page, "Payload:", '{"new": 1}')

    page.get_by_role("button", name="Run now").click()
    page.locator("#cron-tabs").get_by_role("link", name="Jobs").click(no_wait_after=True)

    expect(page.get_by_label("Payload:")).to_have_value('{"new": 1}')
    assert warnings == ["confirm", "beforeunload"]
    assert not Job.objects.exists()


def test_typing_outlasts_an_expired_login(open_page):
    row = schedule()
    page = open_page(f"jobschedule/{row.pk}/change/")
    Session.objects.all().delete()
    user = User.objects.get()
    user.set_password("secret")
    user.save()

    retype(page, "Cron:", "0 4 * * *\n")
    retype(page, "Username:", "ada")
    retype(page, "Password:", "secret\n")

    expect(page.get_by_text("Nothing was done, because your login had expired")).to_be_visible()
    expect(page.get_by_label("Cron:")).to_have_value("0 4 * * *")
    assert fresh(row).cron == "0 3 * * *"


def test_the_warning_that_no_worker_is_running_goes_when_one_starts(open_page, fleet):
    schedule()
    page = open_page("jobschedule/")
    page.get_by_role("button", name="Run now: nightly").press("Enter")
    warning = page.get_by_text("No worker is running.")
    expect(warning).to_be_visible()

    fleet.start()

    expect(warning).to_be_hidden()


def test_a_running_jobs_output_grows_under_the_readers_selection(open_page, fleet):
    job = Job.objects.enqueue("narrate")
    fleet.start(SANDBOX_IMPORTS=HANDLERS)
    page = open_page(f"job/{job.pk}/change/")
    output = page.locator(".cron-output")
    expect(output).to_have_text("<b>step</b> 0")
    output.dblclick(position={"x": 45, "y": 18})

    ledger.open_gate("step-0")
    expect(output).to_contain_text("<b>step</b> 1")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "1")
    expect(page.get_by_text("1 of 3 invoices")).to_be_visible()
    ledger.open_gate("step-1")
    ledger.open_gate("step-2")

    expect(page.locator(".cron-summary")).to_have_text("Completed")
    assert page.evaluate("getSelection().toString()") == "step"
