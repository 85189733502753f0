from typing import Any

from django.db import migrations, models, router

from django_cron_jobs.db.fields import (
    ExactJSONField,
    NameField,
    OptionalDictField,
    SparseIndex,
    UniqueSparseIndex,
    UTCDateTimeField,
)


def _rows(apps: Any, schema_editor: Any, name: str) -> Any:
    model, alias = apps.get_model("django_cron_jobs", name), schema_editor.connection.alias
    rows = model.objects.using(alias)
    return rows.all() if router.allow_migrate_model(alias, model) else rows.none()


def join_declarations(apps: Any, schema_editor: Any) -> None:
    schedules = _rows(apps, schema_editor, "JobSchedule")
    ids = list(schedules.filter(declared_extra__isnull=False).values_list("pk", flat=True))
    for row in (schedules.filter(pk=pk) for pk in ids):
        declared, extra = row.values_list("declared", "declared_extra").get()
        if declared and isinstance(declared, dict) and isinstance(extra, dict):
            row.update(declared=declared | extra)


def cover_successes(apps: Any, schema_editor: Any) -> None:
    """A worker of 0.1 recorded only when a success ended, so it covers the times up to then."""
    stats = _rows(apps, schema_editor, "ScheduleStats").exclude(last_success_at=None)
    outdated = stats.exclude(covered_as_of=models.F("last_success_at"))
    outdated.update(covered_until=models.F("last_success_at"))


def move_alert_names(apps: Any, schema_editor: Any) -> None:
    for alert in _rows(apps, schema_editor, "Alert"):
        details = alert.details if alert.names and alert.details else {}
        if details.get("raised_at") == str(alert.raised_at):
            alert.names, alert.unmailed = details["names"], details["unmailed"]
        elif alert.names and alert.kind == "dead_letters":  # 0.1 did not record the jobs' names.
            letters = _rows(apps, schema_editor, "Job").filter(status="failed", resolved_at=None)
            announced = letters.filter(finished_at__lte=alert.raised_at).order_by()
            alert.names = sorted(announced.values_list("name", flat=True).distinct())
        alert.save()


def move_prune_cursor(apps: Any, schema_editor: Any) -> None:
    workers = _rows(apps, schema_editor, "Worker")
    for cursor in _rows(apps, schema_editor, "Bookmark").values_list("job_id", flat=True):
        workers.update(prune_cursor=cursor)


class Migration(migrations.Migration):
    dependencies = [("django_cron_jobs", "0002_second_release")]

    operations = [
        migrations.RemoveIndex("hold", "cron_jobs_hold_order"),
        migrations.RemoveIndex("hold", "cron_jobs_hold_bucket"),
        migrations.RemoveIndex("start", "cron_jobs_start_bucket"),
        migrations.RemoveIndex("start", "cron_jobs_start_end"),
        migrations.RemoveIndex("jobschedule", "cron_jobs_schedule_owed"),
        migrations.RemoveIndex("jobschedule", "cron_jobs_schedule_turn"),
        migrations.RenameModel("Hold", "BlockedGroup"),
        migrations.RenameModel("Start", "RateLimitEvent"),
        migrations.RenameModel("Turnstile", "LimitLock"),
        migrations.RenameField("limitlock", "turn", "version"),
        migrations.RenameField("blockedgroup", "rule", "keying"),
        migrations.RenameField("jobschedule", "owed_since", "unmet_since"),
        migrations.RenameField("jobschedule", "timed_from", "retimed_at"),
        migrations.RenameField("jobschedule", "turn_guard", "catch_up_guard"),
        migrations.RenameField("jobschedule", "turn_job_id", "catch_up_job_id"),
        migrations.RenameField("alert", "subjects", "names"),
        migrations.AddField("blockedgroup", "pacing", models.BigIntegerField(default=0)),
        migrations.AddField("limitlock", "running_ids", models.TextField(default="")),
        migrations.AddField("worker", "runs_once", models.BooleanField(default=False)),
        migrations.AddField("worker", "throttled_to", models.IntegerField(null=True)),
        migrations.AddField("alert", "unmailed", ExactJSONField(default=list)),
        migrations.AddField("alert", "first_seen", ExactJSONField(default=dict)),
        migrations.AddField("alert", "signal_again_at", UTCDateTimeField(null=True)),
        migrations.AddField("worker", "prune_cursor", models.BigIntegerField(null=True)),
        migrations.AddField("worker", "disputed", ExactJSONField(null=True)),
        migrations.AddField("job", "debounce", models.FloatField(editable=False, null=True)),
        migrations.AddField(
            "job", "awaited_guard", models.CharField(editable=False, max_length=64, null=True)
        ),
        migrations.AddField(
            "job", "enqueued_by", models.CharField(editable=False, max_length=64, null=True)
        ),
        migrations.AddField(
            "jobschedule", "jittered_from", UTCDateTimeField(editable=False, null=True)
        ),
        migrations.RunPython(join_declarations, migrations.RunPython.noop),
        migrations.RunPython(cover_successes, migrations.RunPython.noop),
        migrations.RunPython(move_alert_names, migrations.RunPython.noop),
        migrations.RunPython(move_prune_cursor, migrations.RunPython.noop),
        migrations.RemoveField("jobschedule", "declared_extra"),
        migrations.RemoveField("jobschedule", "firing_token"),
        migrations.RemoveField("schedulestats", "covered_as_of"),
        migrations.RemoveField("alert", "details"),
        migrations.DeleteModel("Bookmark"),
        migrations.AddIndex(
            "blockedgroup",
            models.Index(
                fields=["opens_at", "-priority", "run_at", "job_id"],
                name="cron_jobs_blocked_order",
            ),
        ),
        migrations.AddIndex(
            "blockedgroup", models.Index(fields=["bucket"], name="cron_jobs_blocked_bucket")
        ),
        migrations.AddIndex(
            "ratelimitevent", models.Index(fields=["bucket", "at"], name="cron_jobs_rate_bucket")
        ),
        migrations.AddIndex(
            "ratelimitevent", models.Index(fields=["counts_until"], name="cron_jobs_rate_end")
        ),
        migrations.AddIndex(
            "jobschedule", models.Index(fields=["unmet_since"], name="cron_jobs_schedule_unmet")
        ),
        migrations.AddIndex(
            "jobschedule", SparseIndex(fields=["catch_up_guard"], name="cron_jobs_schedule_behind")
        ),
        migrations.CreateModel(
            name="JobStep",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", NameField(max_length=200, verbose_name="name")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("step", "Step"),
                            ("each", "Each"),
                            ("sleep", "Sleep"),
                            ("gather", "Gather"),
                            ("checkpoint", "Checkpoint"),
                            ("atomic", "Atomic"),
                        ],
                        max_length=16,
                    ),
                ),
                ("result", ExactJSONField(null=True, verbose_name="result")),
                ("result_types", ExactJSONField(null=True)),
                ("position", ExactJSONField(null=True)),
                ("ends_at", UTCDateTimeField(null=True)),
                ("token", models.CharField(max_length=32)),
                ("started_at", UTCDateTimeField(verbose_name="started at")),
                ("finished_at", UTCDateTimeField(null=True, verbose_name="finished at")),
            ],
            options={
                "verbose_name": "step",
                "verbose_name_plural": "steps",
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="job",
            name="cancelled_with_parent",
            field=models.BooleanField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="current_step",
            field=NameField(editable=False, max_length=200, null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="meta",
            field=OptionalDictField(blank=True, null=True, verbose_name="meta"),
        ),
        migrations.AddField(
            model_name="job",
            name="parent",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                editable=False,
                null=True,
                on_delete=models.SET_NULL,
                related_name="children",
                to="django_cron_jobs.job",
                verbose_name="parent",
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="parent_step",
            field=NameField(editable=False, max_length=200, null=True),
        ),
        migrations.AddIndex(
            model_name="job",
            index=SparseIndex(fields=["parent", "status"], name="cron_jobs_job_children"),
        ),
        migrations.AddField(
            model_name="jobstep",
            name="job",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=models.CASCADE,
                related_name="saved_work",
                to="django_cron_jobs.job",
            ),
        ),
        migrations.AddConstraint(
            model_name="jobstep",
            constraint=models.UniqueConstraint(fields=("job", "name"), name="cron_jobs_step_name"),
        ),
        migrations.AddField(
            model_name="job",
            name="begun_by",
            field=NameField(editable=False, max_length=200, null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="submission",
            field=models.CharField(editable=False, max_length=32, null=True),
        ),
        migrations.AddIndex(
            model_name="job",
            index=UniqueSparseIndex(
                fields=["begun_by", "submission"], name="cron_jobs_job_by_hand"
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="replayed_from",
            field=UTCDateTimeField(editable=False, null=True),
        ),
        migrations.AddIndex(
            model_name="job",
            index=SparseIndex(fields=["replayed_from"], name="cron_jobs_job_replayed"),
        ),
        migrations.AddField(
            model_name="queuepause", name="since", field=UTCDateTimeField(null=True)
        ),
        migrations.AddField(
            model_name="job",
            name="first_started_at",
            field=UTCDateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="longest_stretch",
            field=models.FloatField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="jobattempt",
            name="cpu_time",
            field=models.FloatField(null=True, verbose_name="CPU time"),
        ),
        migrations.AddField(
            model_name="jobattempt",
            name="peak_memory",
            field=models.BigIntegerField(null=True, verbose_name="peak memory"),
        ),
        migrations.AddField(
            model_name="jobschedule",
            name="armed_after",
            field=UTCDateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="jobschedule",
            name="calendar",
            field=NameField(blank=True, max_length=100, null=True, verbose_name="calendar"),
        ),
        migrations.AddField(
            model_name="jobschedule",
            name="on_day_off",
            field=models.CharField(
                choices=[
                    ("skip", "Skip the run"),
                    ("next", "Run on the next working day"),
                    ("previous", "Run on the previous working day"),
                ],
                db_default="skip",
                default="skip",
                max_length=16,
                verbose_name="on a day off",
            ),
        ),
        migrations.AddField(
            model_name="schedulestats",
            name="near_timeout",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="schedulestats",
            name="usual_duration",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="worker",
            name="calendars",
            field=ExactJSONField(null=True),
        ),
        migrations.AlterField(
            model_name="jobattempt",
            name="outcome",
            field=models.CharField(
                choices=[
                    ("completed", "Completed"),
                    ("failed", "Failed"),
                    ("timeout", "Timed out"),
                    ("crashed", "Crashed"),
                    ("lost", "Worker lost"),
                    ("interrupted", "Interrupted"),
                    ("cancelled", "Cancelled"),
                    ("snoozed", "Snoozed"),
                    ("skipped", "Skipped"),
                ],
                max_length=16,
                verbose_name="outcome",
            ),
        ),
        migrations.AddIndex(
            model_name="jobschedule",
            index=SparseIndex(fields=["calendar"], name="cron_jobs_schedule_calendar"),
        ),
        migrations.AddIndex(
            model_name="schedulestats",
            index=SparseIndex(fields=["near_timeout"], name="cron_jobs_stats_slow"),
        ),
    ]
