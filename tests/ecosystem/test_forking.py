"""A forked child gives the same results as a spawned one, with real packages loaded."""

import os
import re
import time

from .test_clean_start import project_with, run

JOBS_RUN = 6

SETTINGS = """
import atexit, os, tempfile
import sentry_sdk
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from sentry_sdk.transport import Transport

FOLDER = {folder!r}
DATABASES = {{"default": {database}}}

def note(file, line):
    with open(f"{{FOLDER}}/{{file}}", "a") as notes:
        print(line, file=notes)

def to_file(name, kind, **options):
    return {{"class": kind, "filename": f"{{FOLDER}}/{{name}}.log", **options}}

LOGGING = {{
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {{
        "size": to_file("size", "logging.handlers.RotatingFileHandler", maxBytes=25, backupCount=3),
        "timed": to_file("timed", "logging.handlers.TimedRotatingFileHandler", when="D"),
        "moved": to_file("moved", "logging.FileHandler"),
        "locked": to_file("locked", "concurrent_log_handler.ConcurrentRotatingFileHandler"),
        "after": to_file("buffered", "logging.FileHandler"),
        "buffered": {{"class": "logging.handlers.MemoryHandler", "capacity": 9, "target": "after"}},
    }},
    "loggers": {{
        "shop": {{"handlers": ["size", "timed", "moved", "locked", "buffered"]}},
        "loading": {{"handlers": ["locked"]}},
    }},
}}

class Spans(SpanExporter):
    def export(self, spans):
        for span in spans:
            note("spans", span.name)

trace.set_tracer_provider(TracerProvider())
batches = BatchSpanProcessor(Spans(), schedule_delay_millis=9e6)
trace.get_tracer_provider().add_span_processor(batches)

class Events(Transport):
    queued = []
    def capture_envelope(self, envelope):
        self.queued.append(envelope.get_event()["message"])
    def flush(self, timeout, callback=None):
        while self.queued:
            note("events", self.queued.pop())

sentry_sdk.init("http://key@127.0.0.1:1/1", transport=Events)

descriptor, CERTIFICATE = tempfile.mkstemp(dir=FOLDER, prefix="certificate")
os.close(descriptor)
atexit.register(os.remove, CERTIFICATE)
"""
JOBS = """
import atexit, logging, os, tempfile, warnings
import numpy, numpy.random, sentry_sdk
from django.conf import settings
from django.db import connection
from django_cron_jobs import current_job
from opentelemetry import trace

logging.getLogger("loading").warning("loaded")
unseeded, seeded = numpy.random.default_rng(), numpy.random.default_rng(42)
matrix = numpy.ones((300, 300))
matrix @ matrix
with warnings.catch_warnings(action="ignore"):
    connection.cursor().execute("SELECT 1")

@job("work", fresh_process=True)
def work():
    name = f"job-{current_job().id}"
    logging.getLogger("shop").warning(name)
    os.rename(f"{settings.FOLDER}/moved.log", f"{settings.FOLDER}/moved.log.{name}")
    sentry_sdk.capture_message(name)
    trace.get_tracer("shop").start_span(name).end()
    atexit.register(os.remove, tempfile.mkstemp(dir=settings.FOLDER, prefix="scratch")[1])
    same = [os.path.exists(settings.CERTIFICATE), (matrix @ matrix).sum(), seeded.random()]
    backend = connection.cursor().execute("SELECT pg_backend_pid()").fetchone()[0]
    drawn = [numpy.random.random(), unseeded.random(), unseeded.spawn(1)[0].random()]
    return {"same": same, "distinct": [backend, *drawn]}
"""


def run_the_project(folder, method, database):
    folder.mkdir()
    database = database | {"OPTIONS": {"pool": {"min_size": 1}}}
    project = project_with(
        folder, JOBS, SETTINGS.format(folder=str(folder), database=database), method
    )
    project.env["OPENBLAS_NUM_THREADS"] = "2"
    (folder / "timed.log").write_text("yesterday\n")
    os.utime(folder / "timed.log", (time.time() - 100_000,) * 2)

    results, output = run(project, *["work"] * JOBS_RUN)

    def jobs_in(pattern):
        texts = (file.read_text() for file in folder.glob(pattern))
        return len(set(re.findall(r"job-\d+", "".join(texts))))

    files = (
        "size.log*",
        "timed.log*",
        "moved.log.*",
        "locked.log",
        "buffered.log",
        "spans",
        "events",
    )
    return output, {
        "same": {tuple(each["same"]) for each in results},
        "distinct": len({value for each in results for value in each["distinct"]}),
        "jobs in each file": {pattern: jobs_in(pattern) for pattern in files},
        "yesterday": [file.read_text() for file in folder.glob("timed.log.*")],
        "scratch files": list(folder.glob("scratch*")),
        "tracebacks": output.count("Traceback") + output.count("Exception ignored"),
    }


def test_a_forked_child_gives_the_same_results_as_a_spawned_one(tmp_path, database):
    output, forked = run_the_project(tmp_path / "forked", "auto", database)
    _, spawned = run_the_project(tmp_path / "spawned", "spawn", database)

    assert "forked from a template" in output
    assert forked == spawned
    assert set(forked["jobs in each file"].values()) == {JOBS_RUN}
    assert forked["distinct"] == 4 * JOBS_RUN
    assert [has_certificate for has_certificate, *_ in forked["same"]] == [True]
