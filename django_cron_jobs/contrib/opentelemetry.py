"""Spans for each enqueue, attempt and step, as OpenTelemetry's conventions for messaging say."""

import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ..handlers.attempts import Claim, Failure, Report, Run
from ..handlers.context import current
from ..models import Job
from . import _failure_type

_KEY = "opentelemetry"
_PROPAGATOR = TraceContextTextMapPropagator()
_tracer = trace.get_tracer("django_cron_jobs")


class OpenTelemetryMiddleware:
    def enqueue(self, job: Job) -> None:
        options = {
            "kind": trace.SpanKind.PRODUCER,
            "attributes": _attributes("send", job.name, job.queue),
        }
        with _tracer.start_as_current_span(f"send {job.queue}", **options):
            carrier: dict[str, str] = {}
            _PROPAGATOR.inject(carrier)
        if carrier:
            job.meta[_KEY] = carrier

    def run(self, run: Run) -> AbstractContextManager[None]:
        context = current.get()
        assert context, "Middleware runs inside a job."
        return _using(_start_attempt(context.claim))

    def _step(self, name: str) -> AbstractContextManager[None]:
        return _using(_tracer.start_span(name, attributes={"django_cron_jobs.step": name}))

    def _on_unwitnessed_failure(self, report: Report) -> None:
        span = _start_attempt(report.claim, report.started_at or report.finished_at)
        if report.failure:
            _mark_as_failed(span, report.failure)
        span.end(_nanoseconds(report.finished_at))


def _attributes(operation: str, job_name: str, queue: str) -> dict[str, Any]:
    return {
        "messaging.system": "django_cron_jobs",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
        "django_cron_jobs.job.name": job_name,
    }


def _start_attempt(claim: Claim, at: datetime | None = None) -> Any:
    """It begins a trace of its own, linked to the enqueue, since a job may run days later."""
    carrier, queue = claim.as_run(Run).meta.get(_KEY), claim.options.queue
    extracted = _PROPAGATOR.extract(carrier if isinstance(carrier, dict) else {}, Context())
    enqueue = trace.get_current_span(extracted).get_span_context()
    return _tracer.start_span(
        f"process {queue}",
        Context(),
        kind=trace.SpanKind.CONSUMER,
        attributes=_attributes("process", claim.name, queue)
        | {"messaging.message.id": str(claim.job_id), "django_cron_jobs.attempt": claim.attempt},
        links=[trace.Link(enqueue)] if enqueue.is_valid else [],
        start_time=at and _nanoseconds(at),
    )


@contextmanager
def _using(span: Any) -> Iterator[None]:
    # OpenTelemetry would record an exception unmasked, and would take a snooze for a failure.
    with trace.use_span(span, True, record_exception=False, set_status_on_exception=False):
        try:
            yield
        except BaseException as error:
            if (kind := _failure_type(error)) and (context := current.get()):
                texts = str(error), "".join(traceback.format_exception(error))
                message, details = map(context.secrets.hide, texts)
                _mark_as_failed(span, Failure(kind, message, traceback=details))
            raise


def _mark_as_failed(span: Any, failure: Failure) -> None:
    span.set_attribute("error.type", failure.type)
    span.set_status(trace.StatusCode.ERROR, failure.summary)
    details = {"type": failure.type, "message": failure.message, "stacktrace": failure.details}
    span.add_event("exception", {f"exception.{name}": text for name, text in details.items()})


def _nanoseconds(instant: datetime) -> int:
    return int(instant.timestamp() * 1e9)
