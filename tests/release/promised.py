"""The public surface. Add to it freely: to change or remove an entry breaks somebody's project.

Names are relative to `django_cron_jobs`, and a string of words stands for the set of them.
"""

EXPORTS = {
    "": "job register_command current_job PermanentError RetryableError JobConflict "
    "InvalidInputError InvalidScheduleError JobStopped progress Limit Snooze queues "
    "step astep each checkpoint sleep gather ChildJobsFailed Skip register_calendar",
    "queues": "pause resume",
    "testing": "tick drain as_job load_schedules TickReport",
    "admin": "JobScheduleAdmin JobAdmin DeadLetterAdmin",
}

SIGNATURES = {
    "job": "(name=None, **options)",
    "register_command": "(name, **options)",
    "current_job": "()",
    "progress": "(done, total=None, message='')",
    "step": "(_1, _2, /, *args, atomic=False)",
    "astep": "(_1, _2, /, *args)",
    "each": "(_1, _2, _3, /, *, size=None, atomic=False)",
    "checkpoint": "(state)",
    "sleep": "(name, delay)",
    "gather": "(_1, _2, /, *args, check=True)",
    "RetryableError": "(message='', delay=None)",
    "Limit": "(name, *, running=None, rate=None, per=None)",
    "Snooze": "(delay)",
    "Skip": "(reason='')",
    "register_calendar": "(name, days_off, *, weekend=(5, 6))",
    "models.JobSchedule.times": "(self, start, end)",
    "queues.pause": "(*names, all=False, until=None)",
    "queues.resume": "(*names, all=False)",
    "cron.next_run": "(expression, timezone, after, *, starts_at=None)",
    "health.check": "()",
    "models.JobSchedule.objects.upsert": "(name, *, job_name, cron=None, every=None, at=None, "
    "payload=None, timezone='UTC', "
    "enabled=None, unique_key=None, allow_overlap=False, missed_run_policy='run-once', "
    "description='', succeed_within=None, starts_at=None, ends_at=None, jitter=None, "
    "calendar=None, on_day_off='skip', **options)",
    "models.JobSchedule.objects.upsert_many": "(schedules)",
    "models.JobSchedule.objects.backfill": "(name, start, end, *, again=False)",
    "models.JobSchedule.objects.stop_catching_up": "(name)",
    "models.JobSchedule.objects.set_enabled": "(name, enabled, *, until=None)",
    "models.JobSchedule.objects.remove": "(name)",
    "models.JobSchedule.objects.trigger": "(name)",
    "models.JobSchedule.objects.fire_due": "(now=None)",
    "models.Job.objects.enqueue": "(name, payload=None, *, run_at=None, delay=None, "
    "unique_key=None, debounce=None, meta=None, **options)",
    # unique_key is there only to be refused with a reason.
    "models.Job.objects.enqueue_many": "(_1, _2, /, *, run_at=None, delay=None, "
    "unique_key=None, debounce=None, meta=None, **options)",
    "models.Job.objects.aenqueue": "(name, payload=None, **options)",
    "models.Job.objects.aenqueue_many": "(_1, _2, /, **options)",
    "models.Job.objects.replay": "(*, restart=False)",
    "models.Job.objects.resolve": "()",
    "models.Job.objects.cancel": "()",
    "models.Job.objects.reschedule": "(run_at=None, *, delay=None)",
    "models.Job.reschedule": "(self, run_at=None, *, delay=None)",
    "models.Job.replay": "(self, *, restart=False)",
    "models.Job.resolve": "(self)",
    "models.Job.cancel": "(self)",
    "models.DeadLetter.objects.unresolved": "()",
    "testing.tick": "(now=None, *, raise_errors=False)",
    "testing.drain": "(now=None, *, raise_errors=False, until=None, interrupt=False)",
    "testing.as_job": "(*, id=1, name='test', attempt=1, schedule_name=None, scheduled_for=None, "
    "created_at=None, payload=None, meta=None, state=None)",
    "testing.load_schedules": "(*names, now=None)",
    "testing.TickReport": "(scheduled=0, claimed=0, completed=0, retried=0, failed=0, "
    "snoozed=0, expired=0, skipped=0)",
}
# Checked in tests/ecosystem, where Celery is installed.
CELERY_SIGNATURES = {"celery.register_task": "(name, **options)"}
HANDLER_METHODS = {
    "enqueue": "(*args, **kwargs)",
    "enqueue_many": "(payloads)",
    "aenqueue": "(*args, **kwargs)",
    "aenqueue_many": "(payloads)",
    "using": "(**options)",
}
OPTIONS = {
    "queue": "default",
    "priority": 0,
    "max_attempts": 3,
    "retry_delay": 10,
    "timeout": 3600,
    "start_within": 0,
}
HANDLER_OPTIONS = {"atomic": False, "fresh_process": False, "max_retry_delay": 3600}
HANDLER_OBJECTS = "limit retry_on permission"
USING_ALSO_TAKES = "run_at delay unique_key debounce meta"

BASE_CLASSES = {
    "PermanentError": "Exception",
    "ChildJobsFailed": "PermanentError",
    "RetryableError": "Exception",
    "Snooze": "Exception",
    "Skip": "Exception",
    "JobConflict": "Exception",
    "JobStopped": "BaseException",
    "InvalidInputError": "ValueError",
    "InvalidScheduleError": "InvalidInputError",
    "models.DeadLetter": "Job",
    "admin.JobScheduleAdmin": "ModelAdmin",
    "admin.JobAdmin": "ModelAdmin",
    "admin.DeadLetterAdmin": "ModelAdmin",
    "backend.CronJobsBackend": "BaseTaskBackend",
    "backend.errors.Timeout": "TimeoutError",
    "backend.errors.Crash": "Exception",
    "backend.errors.WorkerLost": "Exception",
    "backend.errors.Interrupted": "Exception",
    "backend.errors.Cancelled": "Exception",
    "backend.errors.UnknownJob": "Exception",
}

ATTRIBUTES = {
    "JobSchedule": "name job_name cron payload timezone enabled unique_key allow_overlap "
    "missed_run_policy description queue priority max_attempts retry_delay timeout next_run_at "
    "finished last_error retired_at last_run_at last_result last_duration last_success_at "
    "run_count fail_count consecutive_failures jobs succeed_within start_within starts_at "
    "ends_at jitter paused_until calendar on_day_off times",
    "Job": "id name payload queue priority unique_key max_attempts retry_delay timeout status "
    "attempts run_at created_at started_at finished_at resolved_at duration schedule "
    "schedule_name scheduled_for skipped_until worker cancel_requested result last_error history "
    "created Status progress start_within meta steps parent children",
    "JobAttempt": "job number worker due_at started_at finished_at duration outcome error output "
    "Outcome cpu_time peak_memory",
    "current_job()": "id name attempt schedule_name scheduled_for created_at meta payload state",
    "health.check()": "status",
    "JobConflict": "job",
    "JobStopped": "reason",
    "InvalidInputError": "field reason",
}

VALUES = {
    "status": "scheduled pending processing completed failed cancelled skipped",
    "outcome": "completed failed timeout crashed lost interrupted cancelled snoozed skipped",
    "on_day_off": "skip next previous",
    "missed_run_policy": "run-once skip run-all",
    "worker state": "running draining stopped lost",
    "health": "ok degraded down",
    "health reason": "database_unreachable no_worker overdue_schedules dead_letters "
    "broken_schedules unserved_queues stalled_workers late_schedules unknown_jobs "
    "lagging_queues draining held_jobs disputed_schedules throttled_workers missing_calendars",
    "alert kind": "dead_letters broken_schedules lost_workers late_schedules stalled_workers "
    "overdue_schedules unserved_queues unknown_jobs lagging_queues held_jobs disputed_schedules "
    "throttled_workers missing_calendars",
}

SETTINGS = {
    "TIMEOUT": 3600,
    "MAX_ATTEMPTS": 3,
    "RETRY_DELAY": 10,
    "MAX_RETRY_DELAY": 3600,
    "POLL_INTERVAL": 1,
    "WORKER_TIMEOUT": 30,
    "SHUTDOWN_GRACE": 25,
    "MISSED_RUN_GRACE": 60,
    "UNKNOWN_JOB_GRACE": 900,
    "KEEP_FINISHED": 14 * 24 * 3600,
    "DLQ_ALERT_THRESHOLD": 0,
    "ALERT_REMINDER_INTERVAL": 24 * 3600,
    "API_AUTHENTICATOR": None,
    "RECYCLE_AFTER_JOBS": 10_000,
    "RECYCLE_AFTER_MB": 256,
    "NOTIFY": True,
    "START_METHOD": "auto",
    "SUCCEED_WITHIN": 24 * 3600,
    "MAX_QUEUE_LAG": 3600,
    "PING_URL": None,
    "MIDDLEWARE": (),
}

# Flags with their defaults.
RUNJOBS = {"--concurrency": 4, "--queue": None, "--once": False, "--reload": False}
_IMPORT = {"--json": False, "--apply": False, "--enable": False}
SUBCOMMANDS = {
    "run": {},
    "list": {"--json": False},
    "show": {"--json": False},
    "trigger": {"--json": False, "--wait": False, "--timeout": None},
    "enqueue": {"--json": False, "--payload": None, "--wait": False, "--timeout": None},
    "enable": {"--json": False},
    "disable": {"--json": False, "--until": None},
    "backfill": {"--json": False, "--again": False, "--dry-run": False, "--stop": False},
    "next": {
        "--json": False,
        "--timezone": "UTC",
        "--count": 5,
        "--starts-at": None,
        "--calendar": None,
        "--on-day-off": "skip",
    },
    "upcoming": {"--json": False, "--from": None, "--to": None, "--limit": 10_000},
    "dlq": {"--json": False, "--limit": 50},
    "replay": {"--json": False, "--restart": False, "--job": None, "--all": False},
    "resolve": {"--json": False, "--job": None, "--all": False},
    "queues": {"--json": False},
    "pause": {"--json": False, "--queue": [], "--all": False, "--until": None},
    "resume": {"--json": False, "--queue": [], "--all": False},
    "prune": {"--json": False, "--days": None},
    "health": {"--json": False, "--strict": False, "--local": False},
    "import": {},
    "import crontab": {**_IMPORT, "--timezone": None, "--system": False},
    "import celery": {**_IMPORT, "--app": None},
}
EXIT_STATUSES = {
    "FAILED": 1,
    "BAD_INPUT": 2,
    "REFUSED": 3,
    "NO_DATABASE": 4,
    "STILL_WAITING": 5,
    "INTERRUPTED": 130,
}

# By URL name.
ROUTES = {
    "health": ("GET", "health/"),
    "metrics": ("GET", "metrics/"),
    "schedules": ("GET", "schedules/"),
    "schedule": ("GET, PATCH", "schedules/<name>/"),
    "trigger": ("POST", "schedules/<name>/trigger/"),
    "backfill": ("POST, DELETE", "backfills/<name>/"),
    "upcoming": ("GET", "upcoming/"),
    "jobs": ("GET, POST", "jobs/"),
    "job": ("GET", "jobs/<id>/"),
    "cancel": ("POST", "jobs/<id>/cancel/"),
    "reschedule": ("POST", "jobs/<id>/reschedule/"),
    "queues": ("GET", "queues/"),
    "pause": ("POST", "queues/pause/"),
    "resume": ("POST", "queues/resume/"),
    "dlq": ("GET", "dlq/"),
    "replay": ("POST", "dlq/<id>/replay/"),
    "resolve": ("POST", "dlq/<id>/resolve/"),
}
PARAMETERS = {
    "schedules/": "cursor limit",
    "jobs/": "cursor limit status name queue schedule",
    "upcoming/": "cursor limit from to",
    "dlq/": "cursor limit",
}

_SCHEDULE = (
    "name description job_name cron timezone enabled next_run_at last_run_at last_result "
    "last_duration last_success_at last_error run_count fail_count consecutive_failures finished "
    "retired_at late late_since paused_until"
)
_ONE_SCHEDULE = (
    f"{_SCHEDULE} payload allow_overlap unique_key missed_run_policy queue priority max_attempts "
    "retry_delay timeout succeed_within start_within late_cause late_job starts_at ends_at "
    "jitter calendar on_day_off waiting_times backfill"
)
_JOB = (
    "id name status queue priority attempts unique_key schedule scheduled_for created_at run_at "
    "started_at finished_at duration resolved_at worker cancel_requested last_error progress "
    "parent step"
)
_ONE_JOB = f"{_JOB} payload result history output held meta steps step_count state children"
_STATS = "total total_capped unresolved unresolved_capped oldest_unresolved oldest_unresolved_id"
_HEALTH = (
    "status reasons workers handlers schedules schedules_capped next_schedule dead_letters queues "
    "queue_lag"
)

# The fields of each answer, and after `>` those of a part of it, on the data of history.py.
DOCUMENTS = {
    "GET health/": _HEALTH,
    "GET health/ > reasons": "code message names",
    "GET health/ > workers": "name hostname pid state concurrency queues heartbeat_at uptime",
    "GET health/ > next_schedule": "name next_run_at",
    "GET health/ > dead_letters": _STATS,
    "GET health/ > queues": "name depth depth_capped lag served paused",
    "GET schedules/": "results next",
    "GET schedules/ > results": _SCHEDULE,
    "GET schedules/nightly/": _ONE_SCHEDULE,
    "GET schedules/unknown/": "error",
    "POST schedules/nightly/trigger/": _JOB,
    "POST schedules/slow/trigger/": "error holder",
    "GET upcoming/": "results next left_out",
    "GET upcoming/ > results": "schedule at",
    "jobs upcoming": "schedule at",
    "GET jobs/": "results next",
    "GET jobs/ > results": _JOB,
    "GET jobs/{dead}/": _ONE_JOB,
    "GET jobs/{dead}/ > history": "number worker due_at started_at finished_at duration outcome "
    "error output cpu_time peak_memory",
    "POST jobs/{pending}/cancel/": _JOB,
    "POST jobs/{dead}/cancel/": "error job",
    "GET queues/": "queues pauses limits",
    "GET dlq/": "results next stats",
    "GET dlq/ > results": _JOB,
    "GET dlq/ > stats": _STATS,
    "POST dlq/{timeout}/replay/": _JOB,
    "POST dlq/{crashed}/resolve/": _JOB,
    "jobs list": _SCHEDULE,
    "jobs show nightly": f"{_ONE_SCHEDULE} recent_runs",
    "jobs show nightly > recent_runs": _JOB,
    "jobs show {dead}": _ONE_JOB,
    "jobs trigger paused": _JOB,
    "jobs enqueue echo": _JOB,
    "jobs enable paused": _ONE_SCHEDULE,
    "jobs disable paused": _ONE_SCHEDULE,
    "jobs next @daily": "cron timezone next",
    "jobs dlq": "results stats",
    "jobs replay {dead}": "replayed blocked",
    "jobs replay {dead} > blocked": "id error",
    "jobs resolve --all": "resolved",
    "jobs pause --queue mail": "pauses",
    "jobs pause --queue mail > pauses": "queue all until",
    "jobs backfill nightly --stop": "count",
    "jobs prune": "deleted",
    "jobs health": _HEALTH,
    "jobs health --local": "status reasons workers",
}

SIGNALS = {
    "job_enqueued": "job",
    "child_started": "",
    "job_started": "run",
    "job_succeeded": "run result",
    "job_retrying": "run error retry_at",
    "job_failed": "run error",
    "schedule_fired": "job",
    "schedule_skipped": "job",
    "alert_raised": "kind subjects message reminder names",
    "job_cancelled": "run",
    "worker_started": "",
}

# With their `extra` fields.
LOGGERS = {
    "jobs": "job job_id schedule attempt duration lateness outcome status",
    "handlers": "job job_id schedule attempt",
    "schedules": "job job_id schedule",
    "alerts": "alert",
    "worker": "",
    "database": "",
    "signals": "",
    "api": "",
    "testing": "",
}

CHECK_TAG = "cron_jobs"
CHECKS = "E001 E002 E003 E004 E005 E006 E007 E008 E009 E010 E011 W001 W002 W003 W004 W005 W007"
