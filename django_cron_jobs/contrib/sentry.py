"""A transaction for each attempt, in the enqueuer's trace, and one event for each that fails."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import sentry_sdk
from sentry_sdk.scope import add_global_event_processor

from ..handlers.attempts import Report, Run
from ..handlers.context import current
from ..handlers.execution import OWN_FOLDER
from ..models import Job
from ..util.masking import NO_SECRETS, Secrets
from . import _failure_type

_KEY = "sentry"
_MECHANISM = {"type": "django_cron_jobs", "handled": False}
_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)$', re.MULTILINE)


class SentryMiddleware:
    def __init__(self) -> None:
        self._captured: object = None  # The job's id and attempt, of the latest event.
        add_global_event_processor(self._drop_repeats)

    def enqueue(self, job: Job) -> None:
        headers = {
            "sentry-trace": sentry_sdk.get_traceparent(),
            "baggage": sentry_sdk.get_baggage(),
        }
        if headers["sentry-trace"]:
            job.meta[_KEY] = {name: value for name, value in headers.items() if value}

    @contextmanager
    def run(self, run: Run) -> Iterator[None]:
        context, waiting = current.get(), None
        with _scope_for(run, context.secrets if context else NO_SECRETS), _transaction(run):
            try:
                yield
            except BaseException as error:
                if kind := _failure_type(error):
                    self._capture(run, kind, error)
                    raise
                waiting = error  # Raised below, so that the transaction does not count as failed.
        if waiting:
            raise waiting

    def _capture(self, run: Run, kind: str, error: BaseException) -> None:
        def describe(event: Any, hint: Any) -> Any:
            exception = event["exception"]["values"][-1]
            exception["mechanism"] = exception.get("mechanism", {}) | _MECHANISM
            if kind in ("Timeout", "Interrupted"):  # One issue, wherever the job happened to be.
                exception.update(type=kind, module=None, value=f"{run.name} was stopped")
                event["fingerprint"] = [run.name, kind]
            return event

        with sentry_sdk.new_scope() as scope:
            scope.add_event_processor(describe)
            sentry_sdk.capture_exception(error)
        self._captured = run.id, run.attempt

    def _on_unwitnessed_failure(self, report: Report) -> None:
        if not (failure := report.failure):
            return
        stack = failure.traceback.partition("Traceback (most")[2].partition("\n\n")[0]
        frames = [
            {"abs_path": path, "filename": path, "lineno": int(line), "function": function}
            for path, line, function in _FRAME.findall(stack)
        ]
        exception = {"type": failure.type, "value": failure.message, "mechanism": _MECHANISM}
        exception |= {"stacktrace": {"frames": frames}} if frames else {}
        event = {"level": "error", "exception": {"values": [exception]}}
        with _scope_for(run := report.claim.as_run(Run), NO_SECRETS):
            sentry_sdk.continue_trace(_headers(run))
            sentry_sdk.capture_event(event | {"fingerprint": [run.name, failure.type]})

    def _drop_repeats(self, event: Any, hint: Any) -> Any:
        """Our own log records tell of failures that have an event already."""
        record = vars(hint["log_record"]) if "log_record" in hint else {"name": ""}
        is_repeat = (
            record["name"] == "django.tasks"
            or (record["name"] == "django_cron_jobs.jobs" and "outcome" in record)
            or record.get("alert") in ("dead_letters", "lost_workers")
            or (record.get("job_id"), record.get("attempt")) == self._captured
        )
        return None if is_repeat else event


def _headers(run: Run) -> dict[str, str]:
    return headers if isinstance(headers := run.meta.get(_KEY), dict) else {}


@contextmanager
def _scope_for(run: Run, secrets: Secrets) -> Iterator[None]:
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.set_tag("job", run.name)
        scope.fingerprint = ["{{ default }}", run.name]
        meta = secrets.mask({key: value for key, value in run.meta.items() if key != _KEY})
        about = {"id": run.id, "attempt": run.attempt, "schedule": run.schedule_name, "meta": meta}
        scope.set_context("job", about)
        scope.add_event_processor(partial(_mask, run.name, secrets))
        yield


def _mask(job_name: str, secrets: Secrets, event: Any, hint: Any) -> Any:
    event.setdefault("transaction", job_name)
    for exception in event.get("exception", {}).get("values", ()):
        for frame in exception.get("stacktrace", {}).get("frames", ()):
            # Ours have the whole payload, as text that may have been cut inside a secret.
            is_ours = str(frame.get("abs_path")).startswith(OWN_FOLDER)
            frame["vars"] = {} if is_ours else secrets.mask(frame.get("vars", {}))
    return secrets.hide_in(event)


def _transaction(run: Run) -> Any:
    if hasattr(sentry_sdk, "start_transaction"):  # Before version 3.
        named = {"op": "queue.process", "name": run.name, "source": "task"}
        return sentry_sdk.start_transaction(sentry_sdk.continue_trace(_headers(run), **named))
    sentry_sdk.continue_trace(_headers(run))
    attributes = {"sentry.op": "queue.process", "sentry.segment.name.source": "task"}
    return sentry_sdk.start_span(name=run.name, attributes=attributes, parent_span=None)
