"""Setting aside the rows in which SQL has stored a time that Python cannot read.

Only SQLite accepts such a value, as February 30. Every query that meets it raises, so a worker
calls this when one of its steps has.
"""

from django.apps import apps

from ..db.dialects import dialect_of
from ..db.fields import UTCDateTimeField
from ..db.transactions import write_transaction
from ..handlers.attempts import Failure, Report
from ..models import Job, JobSchedule
from ..models.job import jobs_db
from ..states import WAITING, Status
from ..util import clock, logs
from ..util.text import abridged
from . import events
from .jobs import finish
from .jobs.verdicts import Verdict
from .schedules.arm import UNREADABLE

logger = logs.get_logger("worker")


def replace_unreadable_times() -> int:
    """Fail each waiting job and disable each schedule that has one. Returns how many there were."""
    dialect, now = dialect_of(jobs_db()), clock.now()
    found = [
        (model, field, pk, text)
        for model in apps.get_app_config("django_cron_jobs").get_models()
        for field in model._meta.local_fields
        if isinstance(field, UTCDateTimeField)
        for pk, text in dialect.unreadable_times(model._meta, field.name)
    ]
    reasons: dict[int, str] = {}

    def fail(report: Report) -> Verdict:
        report.failure = Failure("InvalidTime", reasons[report.claim.job_id], permanent=True)
        return Verdict(report, Status.FAILED)

    with write_transaction(jobs_db()):
        for model, field, pk, text in found:
            reason = f"{UNREADABLE}{field.name} was {abridged(text)}."
            logger.warning("%s %s is damaged. %s", model.__name__, pk, reason)
            row = model._default_manager.filter(pk=pk)
            row.update(**{field.name: None if field.null else now})
            if model is JobSchedule:
                row.update(enabled=False, next_run_at=None, last_error=reason)
            elif model is Job:
                reasons[pk] = reason
        waiting = Job.objects.filter(pk__in=reasons, status__in=WAITING)
        verdicts = finish.apply_to_idle(waiting, now, fail)
    events.announce_verdicts(verdicts)
    return len(found)
