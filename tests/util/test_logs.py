import json
import logging
import re
from contextlib import contextmanager

import pytest
from django.core import mail
from django.utils.log import AdminEmailHandler

from django_cron_jobs import job, testing
from django_cron_jobs.models import Job, JobSchedule, Worker
from django_cron_jobs.util import logs
from tests import rows
from tests.fleet import wait_until

pytestmark = pytest.mark.django_db

FIELDS = "job", "job_id", "schedule", "attempt", "duration", "lateness", "outcome", "status"
RECORD = re.compile(r"\d{4}-\d\d-\d\d \S+ (DEBUG|INFO|WARNING|ERROR) ")


def executions(caplog):
    return [record for record in caplog.records if record.name == "django_cron_jobs.jobs"]


@contextmanager
def root_handlers(*handlers):
    """The root logger as a project would have it, without pytest's own handlers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging.getLogger(), "handlers", list(handlers))
        yield


def test_each_execution_is_one_record_with_fields_for_a_json_formatter(caplog):
    caplog.set_level(logging.INFO, "django_cron_jobs")
    nightly = rows.schedule(job_name="fail", payload={"times": 1}, retry_delay=0)

    testing.tick(nightly.next_run_at.replace(second=30))
    testing.tick(nightly.next_run_at.replace(minute=5))

    first, second = (
        json.loads(json.dumps({name: getattr(record, name) for name in FIELDS}))
        for record in executions(caplog)
    )
    assert first == {
        "job": "fail",
        "job_id": Job.objects.get().pk,
        "schedule": "nightly",
        "attempt": 1,
        "duration": Job.objects.get().history.first().duration,
        "lateness": pytest.approx(40, abs=10),
        "outcome": "failed",
        "status": "scheduled",
    }
    assert (second["attempt"], second["outcome"]) == (2, "completed")
    assert [record.levelname for record in executions(caplog)] == ["WARNING", "INFO"]


def test_neither_payloads_nor_results_are_logged(caplog):
    caplog.set_level(logging.DEBUG)
    Job.objects.enqueue("echo", {"card": "4111-1111"})
    Job.objects.enqueue("add", {"card": "4111-1111"})  # It does not fit, and the log says so.

    testing.drain()

    assert len(executions(caplog)) == 2
    assert "4111-1111" not in caplog.text + str([vars(record) for record in caplog.records])


def fail_with_a_forged_line():
    forgery = "x\n2026-01-01 00:00:00,000 INFO all is well\r\x1b[2K"

    @job(forgery, max_attempts=1)
    def forge():
        raise ValueError(forgery)

    rows.schedule(forgery, job_name=forgery)
    JobSchedule.objects.trigger(forgery)
    testing.drain()


def test_a_newline_forges_no_line_under_the_projects_own_logging(caplog):
    fail_with_a_forged_line()

    assert len(caplog.messages) == 2
    assert all("all is well" in message and message.isprintable() for message in caplog.messages)


def test_a_newline_in_a_name_or_an_error_forges_no_line(capsys):
    with root_handlers(), logs.worker_console(1):
        fail_with_a_forged_line()

    console = capsys.readouterr().err
    records = [line for line in console.splitlines() if not line.startswith("    ")]
    assert [RECORD.match(line)[1] for line in records] == ["ERROR", "ERROR"]
    assert "\x1b" not in console


@pytest.mark.parametrize(
    ("verbosity", "levels"),
    [(0, ["WARNING"]), (1, ["INFO", "WARNING"]), (2, ["DEBUG", "INFO", "WARNING"])],
)
def test_the_console_follows_verbosity(capsys, verbosity, levels):
    with root_handlers(), logs.worker_console(verbosity):
        for level in logging.DEBUG, logging.INFO, logging.WARNING:
            logs.get_logger("worker").log(level, "something")

    assert RECORD.findall(capsys.readouterr().err) == levels


def test_a_project_with_its_own_logging_gets_each_record_once_and_in_its_format(capsys):
    with root_handlers(logging.StreamHandler()), logs.worker_console(1):
        logs.get_logger("worker").info("below the project's level")
        logs.get_logger("worker").warning("something")

    assert capsys.readouterr().err == "something\n"


def test_mail_admins_gets_our_records_only_when_it_is_on_one_of_our_loggers(admins, monkeypatch):
    handler = AdminEmailHandler()
    monkeypatch.setattr(logs.get_logger("handlers"), "handlers", [handler])
    monkeypatch.setattr(logs.get_logger("handlers"), "propagate", False)

    with root_handlers(handler), logs.worker_console(1):
        for name in "django_cron_jobs.jobs", "django_cron_jobs.handlers", "shop":
            logging.getLogger(name).error(name)

    assert [each.subject.split()[-1] for each in mail.outbox] == [
        "django_cron_jobs.handlers",
        "shop",
    ]


def test_an_idle_worker_is_silent(fleet):
    worker = fleet.start(cron_jobs={"WORKER_TIMEOUT": 3}).wait_until_started()
    banner, heartbeats = worker.output, set()

    wait_until(lambda: heartbeats.add(Worker.objects.get().heartbeat_at) or len(heartbeats) > 3)

    assert worker.stop() == 0
    assert worker.output == banner
