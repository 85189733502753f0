"""Health and the JSON API: `path("cron/", include("django_cron_jobs.urls"))`."""

from django.urls import path, re_path

from .api import paging, views
from .api.routing import Operation, route

app_name = "django_cron_jobs"

_metrics = route(GET=Operation(views.show_metrics, "view_job"))
_schedules = route(GET=Operation(views.list_schedules, "view_jobschedule", paging.PARAMETERS))
_schedule = route(
    GET=Operation(views.show_schedule, "view_jobschedule"),
    PATCH=Operation(views.change_schedule, "change_jobschedule", fields=("enabled", "until")),
)
_trigger = route(POST=Operation(views.trigger_schedule, "change_jobschedule"))
_backfill = route(
    POST=Operation(views.start_backfill, "change_jobschedule", fields=("start", "end", "again")),
    DELETE=Operation(views.stop_catching_up, "change_jobschedule"),
)
_jobs = route(
    GET=Operation(
        views.list_jobs, "view_job", views.JOB_FILTERS + paging.PARAMETERS, or_runs_jobs=True
    ),
    POST=Operation(
        views.enqueue_job, "add_jobschedule", fields=("name", "payload"), or_runs_jobs=True
    ),
)
_job = route(GET=Operation(views.show_job, "view_job", or_runs_jobs=True))
_cancel = route(POST=Operation(views.cancel_job, "change_job"))
_reschedule = route(POST=Operation(views.reschedule_job, "change_job", fields=("run_at", "delay")))
_queues = route(GET=Operation(views.list_queues, "view_job"))
_pause = route(POST=Operation(views.pause_queues, "pause_queue", fields=("queues", "all", "until")))
_resume = route(POST=Operation(views.resume_queues, "pause_queue", fields=("queues", "all")))
_dlq = route(GET=Operation(views.list_dead_letters, "view_deadletter", paging.PARAMETERS))
_replay = route(POST=Operation(views.replay_dead_letter, "change_deadletter", fields=("restart",)))
_resolve = route(POST=Operation(views.resolve_dead_letter, "change_deadletter"))
_upcoming = route(
    GET=Operation(views.list_upcoming, "view_jobschedule", ("from", "to", *paging.PARAMETERS))
)

urlpatterns = [
    path("health/", views.check_health, name="health"),
    path("health", views.check_health),
    path("metrics/", _metrics, name="metrics"),
    path("metrics", _metrics),
    path("schedules/", _schedules, name="schedules"),
    path("schedules/<path:name>/trigger/", _trigger, name="trigger"),
    path("schedules/<path:name>/", _schedule, name="schedule"),
    # Not under schedules/, where it would hide a schedule whose name ends in /backfill.
    path("backfills/<path:name>/", _backfill, name="backfill"),
    path("upcoming/", _upcoming, name="upcoming"),
    path("jobs/", _jobs, name="jobs"),
    path("jobs/<int:job_id>/", _job, name="job"),
    path("jobs/<int:job_id>/cancel/", _cancel, name="cancel"),
    path("jobs/<int:job_id>/reschedule/", _reschedule, name="reschedule"),
    path("queues/", _queues, name="queues"),
    path("queues/pause/", _pause, name="pause"),
    path("queues/resume/", _resume, name="resume"),
    path("dlq/", _dlq, name="dlq"),
    path("dlq/<int:job_id>/replay/", _replay, name="replay"),
    path("dlq/<int:job_id>/resolve/", _resolve, name="resolve"),
    # Answer a mistyped route in JSON, not with the project's 404 page or APPEND_SLASH's redirect.
    re_path(r"^(?:schedules|backfills|upcoming|jobs|queues|dlq)(?:/|\Z)", views.unknown_route),
]
