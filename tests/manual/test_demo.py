import re
import signal
import sys
from urllib.request import urlopen

import pytest
from django.db import connection

from tests.fleet import DEADLINE, ROOT, Process, is_running


@pytest.mark.skipif(connection.vendor != "sqlite", reason="The demo always uses SQLite")
def test_the_demo_serves_fires_and_stops_on_ctrl_c(tmp_path, monkeypatch):
    monkeypatch.delenv("DJANGO_SETTINGS_MODULE")
    monkeypatch.setenv("DEMO_DATABASE", str(tmp_path / "demo.db"))
    command = [sys.executable, "testproject/manage.py", "demo", "--port=0"]

    with Process(command, tmp_path / "console", cwd=ROOT) as demo:
        try:
            # It first runs a month of jobs, which is ten times the work of starting a worker.
            demo.wait_for_output("Schedules  ", deadline=5 * DEADLINE)
            demo.wait_for_output("Job baskets.release")
            with urlopen(re.search(r"Shop +(\S+)", demo.output)[1]) as shop:
                assert b"Middlemarch" in shop.read()
            children = demo.children
        finally:
            demo.send_signal(signal.SIGINT)

    assert demo.returncode == 0
    assert re.search(r"username: admin +password: \w+", demo.output)
    assert "forked from a template" in demo.output
    assert "Alert dead_letters" in demo.output
    assert not any(is_running(child.pid) for child in children)
