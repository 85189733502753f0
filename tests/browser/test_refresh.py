"""The automatic refresh. Each page has a fake clock, so that no test waits five seconds."""

from datetime import timedelta

from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from django_cron_jobs import testing
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.util import clock

from ..admin.support import dead_letters, schedule

FIVE_SECONDS = 5000


def test_it_keeps_focus_and_scroll_and_text_stays_text(open_page):
    for number in range(20):
        schedule(f"schedule-{number:02}")
    page = open_page(own_clock=True, viewport={"width": 1200, "height": 400})
    button = page.get_by_role("button", name="Run now: schedule-15")
    button.focus()
    before = button.bounding_box()["y"]

    schedule("a <img src=x> 'first'")
    JobSchedule.objects.remove("schedule-03")
    dead_letters(schedule=JobSchedule.objects.get(name="schedule-15"))
    page.clock.fast_forward(FIVE_SECONDS)

    expect(page.get_by_role("link", name="a <img src=x> 'first'")).to_be_attached()
    expect(page.get_by_role("link", name="Dead letters 1")).to_be_attached()
    names = JobSchedule.objects.order_by("name").values_list("name", flat=True)
    expect(page.locator("#cron-schedules tbody th > a")).to_have_text(list(names))
    expect(button).to_be_focused()
    assert page.evaluate("scrollY") > 0
    assert abs(button.bounding_box()["y"] - before) < 2
    page.keyboard.press("Enter")
    expect(page.get_by_text("Queued echo")).to_be_visible()


def test_it_rests_in_a_hidden_tab(open_page):
    page = open_page(own_clock=True)
    page.evaluate("""() => {
        const original = window.fetch;
        window.fetches = 0;
        window.fetch = (...given) => (window.fetches++, original(...given));
        Object.defineProperty(document, "hidden", {value: true, configurable: true});
    }""")
    schedule("meanwhile")

    page.clock.run_for(10 * FIVE_SECONDS)
    assert page.evaluate("fetches") == 0

    page.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))")
    assert page.evaluate("fetches") == 1
    expect(page.get_by_role("link", name="meanwhile")).to_be_visible()


def test_it_says_when_it_is_stale_and_when_the_login_has_expired(open_page):
    page = open_page(own_clock=True)
    stale = page.get_by_text("the server is not answering")
    expect(stale).to_be_hidden()

    page.context.set_offline(True)
    page.clock.fast_forward(FIVE_SECONDS)
    expect(stale).to_be_visible()

    page.context.set_offline(False)
    page.clock.fast_forward(FIVE_SECONDS)
    expect(stale).to_be_hidden()

    Session.objects.all().delete()
    page.clock.fast_forward(FIVE_SECONDS)
    expect(page.get_by_text("your login has expired")).to_be_visible()


def test_a_jobs_page_follows_it_to_its_end(open_page):
    job = Job.objects.enqueue("fail", {"times": 1}, retry_delay=3600)
    testing.tick()
    page = open_page(f"job/{job.pk}/change/", own_clock=True)
    traceback = page.get_by_text("raise ValueError(message)")
    page.locator("summary", has_text="Traceback").click()
    expect(traceback).to_be_hidden()

    Job.objects.update(priority=987)
    page.clock.fast_forward(FIVE_SECONDS)
    expect(page.get_by_text("987", exact=True)).to_be_visible()
    expect(traceback).to_be_hidden()

    testing.tick(clock.now() + timedelta(hours=2))
    page.clock.fast_forward(FIVE_SECONDS)
    expect(page.locator(".cron-summary")).to_have_text("Completed Run again with changes")

    page.evaluate("() => { window.fetches = 0; window.fetch = () => window.fetches++; }")
    page.clock.run_for(3 * FIVE_SECONDS)
    assert page.evaluate("fetches") == 0
