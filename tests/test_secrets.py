"""Nothing that the product shows gives away a secret from a job's own payload."""

import io
import json
import logging

import django
import pytest
from django.core.exceptions import ValidationError
from django.core.management import call_command

from django_cron_jobs.admin.fields import unmasked
from django_cron_jobs.handlers import registry
from django_cron_jobs.models import Job, JobAttempt, JobSchedule
from django_cron_jobs.util import logs
from django_cron_jobs.util.masking import STARS, Secrets
from tests import rows
from tests.fleet import wait_for_status, wait_until
from tests.sandbox import ledger

# Every encoding changes the middle, and leaves both halves as they are.
HALVES = "zebrafish", "quokka77"
SECRET = "zebrafish/é \"'\\&quokka77"


def stored_unmasked():
    """A schedule's late, failed run, and a running job, as an earlier release left them."""
    payload, error = {"api_key": SECRET}, f"OSError: refused {SECRET!r}"
    schedule = rows.schedule(job_name="old", payload=payload, succeed_within=60)
    old = rows.dead_letter("old", payload=payload, error=error, unique_key=f"for {SECRET}")
    Job.objects.filter(pk=old.pk).update(schedule=schedule, schedule_name=schedule.name)
    JobSchedule.objects.update(unmet_since=rows.ago(3600))
    times = {"due_at": old.run_at, "finished_at": old.finished_at}
    JobAttempt.objects.create(job=old, number=1, error=error, output=SECRET, **times)
    Job.objects.filter(pk=Job.objects.enqueue("old", payload).pk).update(
        status="processing",
        worker=rows.worker().name,
        started_at=rows.ago(1),
        live_output=SECRET,
        progress={"done": 1, "total": 2, "message": SECRET},
    )
    return schedule


def command(*arguments):
    output = io.StringIO()
    call_command("jobs", *map(str, arguments), stdout=output, stderr=output)
    return output.getvalue()


def test_nothing_gives_a_secret_away(fleet, admin_client, closed_port, tmp_path):
    def enqueue(how, **options):
        payload = {"api_key": SECRET, "how": how, "port": closed_port}
        return Job.objects.enqueue("leaky", payload, **options)

    schedule = stored_unmasked()
    failing = [enqueue("subprocess"), enqueue("http"), enqueue("timeout", timeout=1)]
    hanging, log, mails = enqueue("hang"), tmp_path / "project.log", tmp_path / "mails"
    worker = fleet.start(
        SANDBOX_IMPORTS=["tests.sandbox.leaky"],
        ADMINS=rows.ADMINS,
        EMAIL_BACKEND="django.core.mail.backends.filebased.EmailBackend",
        EMAIL_FILE_PATH=str(mails),
        LOGGING={
            "version": 1,
            "handlers": {"file": {"class": "logging.FileHandler", "filename": str(log)}},
            "root": {"handlers": ["file"], "level": "INFO"},
        },
    )
    for each in failing:
        wait_for_status(each, "failed")
    live = Job.objects.filter(pk=hanging.pk).values_list("live_output", flat=True)
    shown = {"live output": wait_until(live.first, "live output")}
    ledger.open_gate("live")
    wait_for_status(hanging, "completed")

    def mailed():
        return "".join(each.read_text() for each in mails.glob("*"))

    wait_until(lambda: "OSError: refused" in mailed(), "the mail about dead letters")
    assert worker.stop() == 0

    written = JobAttempt.objects.filter(job__name="leaky").values_list("error", "output")
    shown |= {"console": worker.output, "log": log.read_text(), "mail": mailed()}
    shown["stored"] = str([*written, *(each.last_error for each in failing)])
    site, ids = "/admin/django_cron_jobs", Job.objects.values_list("id", flat=True)
    for url in [
        *(f"{site}/{page}" for page in ["", "job/", "deadletter/", "jobschedule/", "job/?q=old"]),
        f"{site}/jobschedule/{schedule.pk}/change/",
        *(f"{site}/job/{pk}/change/" for pk in ids),
        *(f"/cron/{route}/" for route in ["jobs", "dlq", "health", "schedules/nightly"]),
        *(f"/cron/jobs/{pk}/" for pk in ids),
    ]:
        response = admin_client.get(url)
        assert response.status_code in (200, 503), url
        shown[url] = response.content.decode()
    for words in [("dlq",), ("list",), ("show", "nightly"), *(("show", pk) for pk in ids)]:
        shown[words] = command(*words) + command(*words, "--json")

    assert [where for where, text in shown.items() if any(half in text for half in HALVES)] == []
    for expected in "using ***", "CalledProcessError", "Max retries", "timed out", "calling with":
        assert expected in shown["stored"]
    assert "Max retries" in shown["log"]
    assert hanging.result == {"said": f"used {SECRET}"}  # Code still reads the true result.

    def found(text, page="job"):
        return len(admin_client.get(f"{site}/{page}/", {"q": text}).context["cl"].result_list)

    assert found("refused") == 1
    for guess in *HALVES, "zebraf", "refused zebraf", f"api_key={SECRET}":
        assert found(guess) == found(guess, "deadletter") == 0
    texts = "last_error", "live_output", "progress", "unique_key", "current_step", "history__output"
    for column in texts:
        assert admin_client.get(f"{site}/job/", {f"{column}__icontains": "z"}).status_code == 400


def sign_in(context, user, password, *tokens):
    print(user, password, *tokens)


@pytest.mark.skipif(django.VERSION < (6, 0), reason="Needs django.tasks")
def test_a_tasks_positional_arguments_are_masked_by_their_names(settings):
    from django.tasks import task

    name, payload = f"{__name__}.sign_in", {"*args": ["lovelace", "hunter2", "one", "two"]}
    assert registry.masked_payload(name, payload) == {"*args": [STARS] * 4}

    settings.TASKS = {"default": {"BACKEND": "django_cron_jobs.backend.CronJobsBackend"}}
    task(takes_context=True)(sign_in)

    assert registry.masked_payload(name, payload) == {"*args": ["lovelace", *[STARS] * 3]}
    secrets = registry.secrets_of(name, json.dumps(payload))
    assert secrets.hide("lovelace hunter2") == f"lovelace {STARS}"


def test_an_error_tracker_gets_the_frames_but_not_the_secret(caplog):
    with logs.hiding(Secrets(["hunter2"])):
        try:
            int("hunter2")
        except ValueError:
            logging.getLogger("shop").exception("sent %s", "hunter2")

    [record] = caplog.records
    kind, error, frames = record.exc_info
    assert "hunter2" not in f"{record.msg} {record.args} {error!r} {record.exc_text}"
    assert (kind.__name__, frames.tb_frame.f_code.co_filename) == ("ValueError", __file__)


def test_an_edit_keeps_the_secrets_whose_stars_it_leaves():
    stored = {"args": ["--key", "first!", "--token", "second", "-v1"], "pwd": "third!"}
    shown = registry.masked_payload("job", stored)

    edited = {"args": ["--key", STARS, "--token", STARS, "-v2", "-q"], "pwd": "new"}
    assert unmasked(edited, shown, stored) == {
        "args": ["--key", "first!", "--token", "second", "-v2", "-q"],
        "pwd": "new",
    }
    for moved in {"args": ["--token", STARS]}, {"password": STARS}:
        with pytest.raises(ValidationError):
            unmasked(moved, shown, stored)
