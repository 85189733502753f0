"""With the real packages. Each is a process of its own, because a theme is chosen on import."""

import re
import socket
from pathlib import Path

import pytest
from django.conf import settings
from playwright.sync_api import expect

from django_cron_jobs import testing
from django_cron_jobs.models import Job, JobSchedule

from ..admin.support import ROOT, declared, every_page, fresh, live_worker
from ..fleet import wait_until


def accepts(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.any_database
@pytest.mark.parametrize("theme", ["unfold", "jazzmin"])
def test_every_page_and_action_works(open_page, fleet, theme, tmp_path):
    live_worker()
    row = declared(job_name="fail", max_attempts=1)
    JobSchedule.objects.trigger(row.name)
    testing.drain()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    apps = [theme, *settings.INSTALLED_APPS]
    fleet.manage("runserver", "--noreload", str(port), INSTALLED_APPS=apps, DEBUG=True)
    wait_until(lambda: accepts(port))
    root = f"http://127.0.0.1:{port}{ROOT}"
    page = open_page(viewport={"width": 1400, "height": 900})
    page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())  # Fonts.

    for path in every_page():
        assert page.goto(root + path).status == 200, path
        page.screenshot(path=Path(tmp_path, re.sub(r"\W", "-", path) + "page.png"))
        expect(page.locator("#cron-tabs")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 1400, path

    page.goto(f"{root}jobschedule/")
    page.get_by_role("button", name="Disable: nightly").click()
    expect(page.get_by_text("Disabled “nightly”.")).to_be_visible()
    page.goto(f"{root}jobschedule/{row.pk}/change/")
    page.locator("#id_description").press_sequentially("Edited")
    page.locator("[name=_save]").click()
    expect(page.get_by_text("was changed successfully")).to_be_visible()
    assert (fresh(row).description, fresh(row).enabled) == ("Edited", False)
    page.goto(f"{root}deadletter/")
    page.get_by_role("button", name="Resolve all").click()
    page.get_by_role("button", name="Undo").click()
    expect(page.get_by_text("Reopened 1 job")).to_be_visible()
    assert Job.objects.unresolved().exists()
