"""Layout, a phone, and a browser without JavaScript."""

import pytest
from playwright.sync_api import expect

from django_cron_jobs import testing
from django_cron_jobs.models import Job, JobSchedule

from ..admin.support import declared, every_page, fresh, live_worker

BOXES_THAT_SCROLL = """[...document.querySelectorAll(".results, .cron-panel, tbody tr > *")]
    .filter((box) => box.scrollWidth > box.clientWidth + 1)
    .map((box) => box.outerHTML.slice(0, 200))"""


@pytest.mark.parametrize("width", [375, 1025, 1280])
def test_no_page_cuts_anything_off(open_page, width):
    live_worker()
    cron = "0,5,10,15,20,25,30,35,40,45,50,55 1,2,3,4,5,6,7,8,9,10,11,12 * * MON-FRI"
    failing = {"job_name": "fail", "payload": {"message": "x" * 300}, "max_attempts": 1}
    row = declared("long" * 20, cron=cron, timezone="America/Argentina/Buenos_Aires", **failing)
    JobSchedule.objects.trigger(row.name)
    testing.drain()
    page = open_page(viewport={"width": width, "height": 700}, color_scheme="dark")

    for path in every_page():
        page.goto(f"./{path}")
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        assert page.evaluate(BOXES_THAT_SCROLL) == [], path


def test_everything_but_the_refresh_and_the_preview_works_without_javascript(open_page):
    row = declared(description="two\nlines")
    page = open_page(f"jobschedule/{row.pk}/change/", java_script_enabled=False)
    JobSchedule.objects.update(description="edited meanwhile")

    page.get_by_label("Cron:").fill("0 4 * * *")
    page.get_by_role("button", name="Save and continue editing").click()
    expect(page.locator("#cron-preview")).to_contain_text("04:00:00 UTC")
    assert fresh(row).description == "edited meanwhile"

    page.get_by_role("button", name="Reset to code").click()
    expect(page.get_by_label("Cron:")).to_have_value("0 3 * * *")
    page.get_by_role("button", name="Run now").click()
    page.locator(".messagelist").get_by_role("link").click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("Cancelled 1 job: echo")).to_be_visible()


def test_on_a_phone_a_schedules_buttons_are_on_the_first_screen(open_page):
    row = declared()
    page = open_page(viewport={"width": 375, "height": 800})

    for path in "jobschedule/", f"jobschedule/{row.pk}/change/":
        page.goto(f"./{path}")
        expect(page.get_by_role("button", name="Run now: nightly")).to_be_in_viewport(ratio=1)


def test_the_history_button_covers_no_notice(open_page):
    page = open_page(f"jobschedule/{declared().pk}/change/")

    button = page.get_by_role("link", name="History").bounding_box()

    assert button["y"] + button["height"] <= page.locator("#cron-declared").bounding_box()["y"]


def test_a_traceback_wraps_so_that_its_line_numbers_show(open_page):
    job = Job.objects.enqueue("fail", {"message": "word " * 100}, max_attempts=1)
    testing.drain()

    traceback = open_page(f"job/{job.pk}/change/").locator("details pre").first

    assert traceback.evaluate("box => box.scrollWidth <= box.clientWidth")
