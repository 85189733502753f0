import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from django.core import checks

from django_cron_jobs.models import Job
from tests import rows
from tests.fleet import DEADLINE, wait_for_status, wait_until
from tests.worker.support import SHORT_LEASE, keep_beating

pytestmark = pytest.mark.any_database


@pytest.fixture
def monitor():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.pings.append(self.path)
            self.send_response(server.status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pings, server.status = [], 200
        server.setting = {"PING_URL": f"http://127.0.0.1:{server.server_port}/s3cret"}
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def test_once_pings_before_it_exits_and_a_refusal_is_logged_without_the_url(fleet, monitor):
    monitor.status = 404

    worker = fleet.run_once(cron_jobs=monitor.setting)

    assert monitor.pings == ["/s3cret"]
    assert "PING_URL could not be told: 404" in worker.output
    assert "s3cret" not in worker.output


def test_no_ping_goes_while_health_is_down(fleet, monitor):
    rows.overdue_schedule(by=600)
    worker = fleet.start(
        cron_jobs=monitor.setting | SHORT_LEASE, SANDBOX_IMPORTS=["tests.monitoring.never_fires"]
    )
    wait_for_status(Job.objects.enqueue("echo"), "completed")
    keep_beating(worker, 1)
    assert monitor.pings == []

    rows.schedule("late", cron="@yearly")

    wait_until(lambda: monitor.pings)
    keep_beating(worker, 1)
    assert len(monitor.pings) == 1


def test_a_monitor_that_hangs_delays_no_job(fleet):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(DEADLINE)
        worker = fleet.start(cron_jobs={"PING_URL": f"http://127.0.0.1:{silent.getsockname()[1]}"})
        with silent.accept()[0]:
            wait_for_status(Job.objects.enqueue("echo"), "completed")
            assert "could not be told" not in worker.output


@pytest.mark.parametrize("url", ["example.com/s3cret", "file:///s3cret", "https://a:s3cret@b/", 7])
def test_a_bad_url_is_refused_and_not_quoted(settings, url):
    settings.CRON_JOBS = {"PING_URL": url}

    [error] = checks.run_checks(tags=["cron_jobs"])

    assert "PING_URL" in error.msg
    assert "s3cret" not in error.msg
