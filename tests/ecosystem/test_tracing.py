"""Sentry and OpenTelemetry, with their real SDKs and transports that write to files."""

import json
import os
import signal

from ..fleet import wait_until
from .test_clean_start import BOTH_WAYS, project_with

SECRET = "s3cret-value"
SETTINGS = """
import json, sentry_sdk
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

def note(file, text):
    with open(file, "a") as notes:
        notes.write(text + "\\n")

class Spans(SpanExporter):
    def export(self, spans):
        for span in spans:
            note("spans", span.to_json(indent=None))

class Items(Transport):
    def capture_envelope(self, envelope):
        for item in envelope.items:
            note(f"sentry-{item.type}", item.get_bytes().decode())

trace.set_tracer_provider(TracerProvider())
trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(Spans()))
logs = LoggingIntegration(event_level=40)
dsn = "http://key@127.0.0.1:1/1"
sentry_sdk.init(dsn, transport=Items, traces_sample_rate=1, integrations=[logs])
CRON_JOBS |= {"RETRY_DELAY": 0, "WORKER_TIMEOUT": 2, "POLL_INTERVAL": 0.1, "MIDDLEWARE": [
    "django_cron_jobs.contrib.sentry.SentryMiddleware",
    "django_cron_jobs.contrib.opentelemetry.OpenTelemetryMiddleware",
]}
"""
JOBS = """
import ctypes, os, time, sentry_sdk
from django_cron_jobs import Skip, signals, sleep, step

signals.child_started.connect(lambda **_: os.environ.update(SET_UP="yes"), weak=False)

def call(api_key):
    raise ConnectionError(f"refused {api_key}")

@job("steps")
def steps():
    step("first", os.environ.__getitem__, "SET_UP")
    sleep("nap", 0.01)

@job("twice", max_attempts=2)
def twice(api_key):
    call(api_key)

@job("idle")
def idle():
    raise Skip

@job("once")
def once(api_key):
    call(api_key)

@job("slow", timeout=0.5)
def slow():
    sentry_sdk.set_user({"id": 7})
    time.sleep(60)

@job("stuck", timeout=0.5)
def stuck():
    ctypes.PyDLL(None).system(b"sleep 60")

@job("crashes")
def crashes():
    os._exit(3)

@job("orphan", queue="orphan")
def orphan():
    open("started", "w").close()
    time.sleep(60)
"""
ENQUEUE = """
import sentry_sdk
from opentelemetry import trace
from django_cron_jobs.models import Job
with trace.get_tracer("site").start_as_current_span("request"):
    for name in "orphan idle steps twice once slow stuck crashes".split():
        payload = {{"api_key": {secret!r}}} if name in ("once", "twice") else {{}}
        Job.objects.enqueue(name, payload, meta={{"tenant": "acme"}})
print(sentry_sdk.get_traceparent())
"""


def read(project, name):
    path = project.folder / name
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@BOTH_WAYS
def test_each_attempt_has_its_spans_and_each_failure_one_event(tmp_path, start, method):
    project = project_with(tmp_path, JOBS, SETTINGS, method)
    project.manage("migrate", "django_cron_jobs")
    trace_id = project.manage("shell", "-v0", "-c", ENQUEUE.format(secret=SECRET)).split("-")[0]
    doomed = start(project, "manage.py", "runjobs", "--queue=orphan", "--concurrency=1")
    wait_until((project.folder / "started").exists)
    os.killpg(doomed.pid, signal.SIGKILL)
    worker = start(project, "manage.py", "runjobs", "--concurrency=2")
    wait_until(
        lambda: worker.output.count("is a dead letter") == 6 and "completed" in worker.output
    )
    assert worker.stop() == 0

    events = read(project, "sentry-event")
    errors = {each["tags"]["job"]: each["exception"]["values"][-1] for each in events}
    assert sorted(each["tags"]["job"] for each in events) == sorted([*errors, "twice"])
    failures = {name: error["type"] for name, error in errors.items()}
    assert failures == {
        **dict.fromkeys(["twice", "once"], "ConnectionError"),
        **dict.fromkeys(["slow", "stuck"], "Timeout"),
        "crashes": "Crash",
        "orphan": "WorkerLost",
    }
    assert len({str(each["fingerprint"]) for each in events}) == 6
    for name in "slow", "stuck":
        assert name in [frame["function"] for frame in errors[name]["stacktrace"]["frames"]]
    assert [each["user"] for each in events if each["tags"]["job"] == "slow"] == [{"id": 7}]
    for each in events:
        assert each["contexts"]["trace"]["trace_id"] == trace_id
        assert each["contexts"]["job"]["meta"]["tenant"] == "acme"
    # Version 3 sends spans, where version 2 sends transactions.
    traced = [
        *(
            (s["name"], s["trace_id"])
            for batch in read(project, "sentry-span")
            for s in batch["items"]
        ),
        *(
            (t["transaction"], t["contexts"]["trace"]["trace_id"])
            for t in read(project, "sentry-transaction")
        ),
    ]
    assert {("steps", trace_id), ("twice", trace_id)} <= set(traced)

    spans = read(project, "spans")
    sent = {
        s["attributes"]["django_cron_jobs.job.name"]: s for s in spans if "PRODUCER" in s["kind"]
    }
    attempts = [each for each in spans if "CONSUMER" in each["kind"]]
    for attempt in attempts:
        name = attempt["attributes"]["django_cron_jobs.job.name"]
        assert attempt["parent_id"] is None
        assert attempt["links"][0]["context"]["span_id"] == sent[name]["context"]["span_id"]
        assert attempt["attributes"].get("error.type") == failures.get(name)
        assert (attempt["status"]["status_code"] == "ERROR") == (name in failures)
    assert len([each for each in attempts if "error.type" in each["attributes"]]) == len(events)
    [first] = [each for each in spans if each["name"] == "first"]
    assert first["parent_id"] in [each["context"]["span_id"] for each in attempts]
    assert SECRET not in str([events, spans])
