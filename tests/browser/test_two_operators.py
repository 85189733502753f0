"""Two people at once, on a site in Chicago with a schedule in New York."""

from datetime import timedelta

from django.contrib.auth.models import Permission, User
from playwright.sync_api import expect

from django_cron_jobs import job, testing
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.engine.jobs.promote import promote_due
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.util import clock

from ..admin.support import dead_letters, fresh, live_worker, schedule
from .test_refresh import FIVE_SECONDS


def test_a_schedule_that_one_switches_off_during_the_others_pause_stays_off(open_page):
    window = {"starts_at": "2098-01-04", "ends_at": "2098-01-06"}
    row = schedule(timezone="America/New_York", **window)
    ada = open_page(f"jobschedule/{row.pk}/change/")
    bob = open_page(f"jobschedule/{row.pk}/change/", user=User.objects.create_superuser("bob"))
    expect(ada.get_by_label("Ends at")).to_have_value("2098-01-06")

    bob.get_by_role("link", name="Pause until").click()
    bob.get_by_label("Until").fill("2098-01-05 09:30 EST")
    bob.get_by_role("button", name="Pause").click()
    expect(bob.locator("#cron-preview li")).to_have_count(1)
    ada.get_by_label("Enabled").uncheck()
    ada.get_by_label("Description").fill("Off\nfor good")
    ada.locator("[name=_save]").click()

    expect(ada.get_by_role("alert")).to_contain_text("paused until Sun 2098-01-05 09:30:00 EST")
    ada.get_by_role("button", name="Disable it anyway").click()
    expect(ada.get_by_text("was changed successfully")).to_be_visible()
    saved = fresh(row)
    assert (saved.enabled, saved.paused_until, saved.description) == (False, None, "Off\nfor good")
    assert (saved.starts_at, saved.ends_at) == (row.starts_at, row.ends_at)


def click_after_a_refresh(page, button, change, sign):
    """Rest the pointer on a button, let the page change, and click. Returns what it was asked."""
    questions = []
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    button.hover()
    change()
    page.clock.fast_forward(FIVE_SECONDS)
    expect(sign).to_be_visible()
    page.mouse.down()
    page.mouse.up()
    return questions


def test_a_button_that_a_refresh_puts_under_the_pointer_asks_first(open_page):
    live_worker()
    for name in "abcdefgh":
        schedule(name)
    page = open_page(own_clock=True, viewport={"width": 1300, "height": 900})

    def move_the_rows_down():
        dead_letters()
        schedule("a0")

    button, sign = page.get_by_role("button", name="Disable: e"), page.get_by_text("See why")
    [question] = click_after_a_refresh(page, button, move_the_rows_down, sign)
    assert question.endswith("Disable: d")
    assert not JobSchedule.objects.filter(enabled=False)

    waiting = Job.objects.enqueue("echo", delay=3600)
    page = open_page(f"job/{waiting.pk}/change/", own_clock=True)
    button, sign = page.get_by_role("button", name="Run now"), page.get_by_text("Pending")
    [question] = click_after_a_refresh(page, button, lambda: promote_due(waiting.run_at), sign)
    assert question.endswith("Cancel")
    assert fresh(waiting).status == "pending"


def test_a_backfills_progress_follows_it_and_keeps_what_is_being_typed(open_page):
    row, now = schedule(cron="@hourly"), clock.now()
    JobSchedule.objects.backfill("nightly", now - timedelta(hours=3), now)
    page = open_page(f"jobschedule/{row.pk}/change/", own_clock=True)
    page.get_by_label("Description").fill("Typing")

    testing.tick()
    page.clock.fast_forward(FIVE_SECONDS)

    expect(page.locator("#cron-catching-up")).to_contain_text("1 of 3 begun")
    expect(page.get_by_label("Description")).to_have_value("Typing")


def test_support_runs_a_job_once_and_sees_the_end_of_its_output(open_page):
    def refund(order: int, method: str = "card"): ...

    job("refund", permission="auth.view_group")(refund)
    user = User.objects.create_user("sam", is_staff=True)
    user.user_permissions.add(Permission.objects.get(codename="view_group"))
    page = open_page(user=user, java_script_enabled=False)
    page.get_by_role("link", name="refund").click()
    page.get_by_label("Order").fill("4711")

    page.get_by_role("button", name="Run").dblclick()

    expect(page.get_by_text("Begun by")).to_be_visible()
    running = Job.objects.get()
    claiming.claim(live_worker().name, 1)
    Job.objects.update(started_at=clock.now(), live_output="line\n" * 500)
    output = open_page(f"job/{running.pk}/change/", user=user).locator("#cron-output pre")
    assert output.evaluate("box => box.scrollHeight - box.clientHeight - box.scrollTop") < 2
    assert output.evaluate("box => box.scrollTop") > 0


def test_a_lists_headings_are_above_their_cells_at_1280_px(open_page):
    dead_letters(schedule=schedule())
    page = open_page(viewport={"width": 1280, "height": 800})

    for path in "jobschedule/", "job/", "job/?q=boom", "deadletter/":
        page.goto(f"./{path}")
        headings, cells = (
            page.locator(f"#result_list {part} tr:first-child > *").evaluate_all(
                "all => all.map(each => each.getBoundingClientRect().left)"
            )
            for part in ("thead", "tbody")
        )
        assert headings == cells, path
        assert page.locator(".results").evaluate("box => box.scrollWidth <= box.clientWidth"), path
