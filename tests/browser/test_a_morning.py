"""An operator's everyday tasks, with a live worker running."""

import re

from playwright.sync_api import expect

from django_cron_jobs.models import Job

from ..admin.support import schedule
from ..fleet import wait_for_status, wait_until


def test_create_a_schedule_see_it_fire_pause_it_and_run_it(open_page, fleet):
    form = open_page()
    expect(form.get_by_text("No worker is running.").first).to_be_visible()
    form.get_by_role("link", name="Add schedule").click()
    form.get_by_label("Name:").fill("sums / <b>all</b>")
    form.get_by_label("Job:").select_option("add")
    expect(form.get_by_text("Add two numbers.")).to_be_visible()
    form.get_by_label("Payload:").fill('{"a": 2}')
    form.get_by_label("Time zone:").fill("Asia/Tokyo")
    form.get_by_label("Cron:").press_sequentially("0 9 * *")
    expect(form.locator("#cron-preview")).to_contain_text("needs five fields")
    form.get_by_label("Cron:").press_sequentially(" MON")
    expect(form.locator("#cron-preview li")).to_have_text([re.compile("Mon .* 09:00:00 JST")] * 5)
    expect(form.locator("#cron-preview")).to_contain_text("At 09:00, only on Monday")
    form.get_by_label("Cron:").fill("*/2 * * * * *")
    form.get_by_role("button", name="Save", exact=True).click()
    expect(form.get_by_text("was added successfully")).to_be_visible()

    page = open_page()
    page.evaluate("window.neverReloaded = true")
    row = page.get_by_role("row", name="sums / <b>all</b>")
    expect(row).not_to_contain_text("Completed")
    fleet.start()
    expect(row).to_contain_text("Completed")
    expect(page.get_by_text("All is well.")).to_be_visible()
    assert page.evaluate("window.neverReloaded")

    row.get_by_role("button", name="Disable").click()
    expect(row).to_contain_text("Disabled")
    wait_until(lambda: not Job.objects.filter(finished_at=None).exists())
    row.get_by_role("button", name="Run now").click()
    expect(page.get_by_text("Queued add #")).to_be_visible()
    assert wait_for_status(Job.objects.get(scheduled_for=None), "completed").result == 3


def test_follow_a_failure_to_its_traceback_and_replay_its_group(open_page, fleet):
    schedule("flaky", job_name="fail", payload={"times": 1}, max_attempts=1)
    others = [Job.objects.enqueue("fail", {"times": 1}, max_attempts=1) for _ in range(2)]
    fleet.start()
    page = open_page()
    page.get_by_role("button", name="Run now: flaky").click()

    page.locator(".cron-strip").get_by_role("link", name="Failed").click()
    expect(page.get_by_text("raise ValueError(message)")).to_be_visible()
    for job in others:
        wait_for_status(job, "failed")
    page.get_by_role("link", name="All failures with this cause").click()
    page.get_by_role("button", name="Replay all").click()

    expect(page.get_by_text("Replayed 3 jobs: fail.")).to_be_visible()
    wait_until(lambda: Job.objects.filter(status="completed").count() == 3)
