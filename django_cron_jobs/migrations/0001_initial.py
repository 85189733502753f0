from django.db import migrations, models

from django_cron_jobs.db.fields import (
    ExactJSONField,
    KeyField,
    NameField,
    ProseField,
    UTCDateTimeField,
)
from django_cron_jobs.util import clock


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("kind", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("subjects", ExactJSONField(default=list)),
                ("raised_at", UTCDateTimeField(null=True)),
                ("mail_again_at", UTCDateTimeField(null=True)),
                ("version", models.PositiveBigIntegerField(default=0)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", NameField(max_length=200, verbose_name="name")),
                ("payload", ExactJSONField(blank=True, default=dict, verbose_name="payload")),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("scheduled", "Scheduled"),
                            ("pending", "Pending"),
                            ("processing", "Processing"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                            ("skipped", "Skipped"),
                        ],
                        default="pending",
                        max_length=16,
                        verbose_name="status",
                    ),
                ),
                ("queue", NameField(default="default", max_length=200, verbose_name="queue")),
                ("priority", models.IntegerField(default=0, verbose_name="priority")),
                ("run_at", UTCDateTimeField(default=clock.now, verbose_name="due at")),
                (
                    "max_attempts",
                    models.PositiveIntegerField(blank=True, null=True, verbose_name="max attempts"),
                ),
                (
                    "retry_delay",
                    models.FloatField(blank=True, null=True, verbose_name="retry delay"),
                ),
                ("timeout", models.FloatField(blank=True, null=True, verbose_name="timeout")),
                (
                    "schedule_name",
                    NameField(blank=True, max_length=200, verbose_name="schedule name"),
                ),
                (
                    "scheduled_for",
                    UTCDateTimeField(blank=True, null=True, verbose_name="scheduled for"),
                ),
                (
                    "skipped_until",
                    UTCDateTimeField(blank=True, null=True, verbose_name="skipped until"),
                ),
                ("unique_key", KeyField(blank=True, null=True, verbose_name="unique key")),
                ("guard", models.CharField(editable=False, max_length=64, null=True)),
                (
                    "active_guard",
                    models.GeneratedField(
                        db_persist=True,
                        expression=models.Case(
                            models.When(
                                status__in=["scheduled", "pending", "processing"], then="guard"
                            )
                        ),
                        output_field=models.CharField(max_length=64, null=True),
                    ),
                ),
                ("attempts", models.PositiveIntegerField(default=0, verbose_name="attempts")),
                ("attempts_before_replay", models.PositiveIntegerField(default=0, editable=False)),
                ("worker", NameField(blank=True, max_length=200, verbose_name="worker")),
                ("token", models.CharField(blank=True, editable=False, max_length=32)),
                (
                    "cancel_requested",
                    models.BooleanField(default=False, verbose_name="cancel requested"),
                ),
                ("result", ExactJSONField(blank=True, null=True, verbose_name="result")),
                ("last_error", ProseField(blank=True, verbose_name="last error")),
                ("error_type", ProseField(blank=True, verbose_name="error type")),
                ("error_place", ProseField(blank=True, verbose_name="error place")),
                ("created_at", UTCDateTimeField(default=clock.now, verbose_name="created at")),
                ("started_at", UTCDateTimeField(blank=True, null=True, verbose_name="started at")),
                (
                    "finished_at",
                    UTCDateTimeField(blank=True, null=True, verbose_name="finished at"),
                ),
                (
                    "resolved_at",
                    UTCDateTimeField(blank=True, null=True, verbose_name="resolved at"),
                ),
            ],
            options={"verbose_name": "job", "verbose_name_plural": "jobs"},
        ),
        migrations.CreateModel(
            name="JobSchedule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", NameField(max_length=200, unique=True, verbose_name="name")),
                ("description", ProseField(blank=True, verbose_name="description")),
                ("job_name", NameField(max_length=200, verbose_name="job")),
                ("payload", ExactJSONField(blank=True, default=dict, verbose_name="payload")),
                ("cron", models.CharField(max_length=200, verbose_name="cron")),
                (
                    "timezone",
                    models.CharField(default="UTC", max_length=64, verbose_name="time zone"),
                ),
                ("enabled", models.BooleanField(default=True, verbose_name="enabled")),
                ("allow_overlap", models.BooleanField(default=False, verbose_name="allow overlap")),
                ("unique_key", KeyField(blank=True, null=True, verbose_name="unique key")),
                (
                    "missed_run_policy",
                    models.CharField(
                        choices=[("run-once", "Run once to catch up"), ("skip", "Skip")],
                        default="run-once",
                        max_length=16,
                        verbose_name="missed runs",
                    ),
                ),
                ("queue", NameField(blank=True, max_length=200, null=True, verbose_name="queue")),
                ("priority", models.IntegerField(blank=True, null=True, verbose_name="priority")),
                (
                    "max_attempts",
                    models.PositiveIntegerField(blank=True, null=True, verbose_name="max attempts"),
                ),
                (
                    "retry_delay",
                    models.FloatField(blank=True, null=True, verbose_name="retry delay"),
                ),
                ("timeout", models.FloatField(blank=True, null=True, verbose_name="timeout")),
                (
                    "next_run_at",
                    UTCDateTimeField(editable=False, null=True, verbose_name="next run"),
                ),
                (
                    "finished",
                    models.BooleanField(default=False, editable=False, verbose_name="finished"),
                ),
                ("last_error", ProseField(blank=True, editable=False, verbose_name="last error")),
                ("firing_token", models.CharField(blank=True, editable=False, max_length=32)),
                ("declared", ExactJSONField(editable=False, null=True)),
                (
                    "retired_at",
                    UTCDateTimeField(editable=False, null=True, verbose_name="retired at"),
                ),
                ("handler_queue", NameField(default="default", editable=False, max_length=200)),
                ("handler_priority", models.IntegerField(default=0, editable=False)),
            ],
            options={"verbose_name": "schedule", "verbose_name_plural": "schedules"},
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", NameField(max_length=200, unique=True, verbose_name="name")),
                ("hostname", NameField(max_length=255, verbose_name="host")),
                ("pid", models.PositiveIntegerField(verbose_name="process")),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("running", "Running"),
                            ("draining", "Shutting down"),
                            ("stopped", "Stopped"),
                            ("lost", "Lost"),
                        ],
                        default="running",
                        max_length=16,
                        verbose_name="state",
                    ),
                ),
                ("concurrency", models.PositiveIntegerField(verbose_name="slots")),
                ("queues", ExactJSONField(default=list, verbose_name="queues")),
                ("handlers", ExactJSONField(default=dict)),
                ("declarations", ExactJSONField(default=dict)),
                ("started_at", UTCDateTimeField(verbose_name="started at")),
                ("heartbeat_at", UTCDateTimeField(verbose_name="last seen")),
                ("expires_at", UTCDateTimeField()),
            ],
            options={
                "verbose_name": "worker",
                "verbose_name_plural": "workers",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="HourlyTally",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("hour", UTCDateTimeField()),
                ("worker", NameField(max_length=200)),
                ("completed", models.PositiveBigIntegerField(default=0)),
                ("retried", models.PositiveBigIntegerField(default=0)),
                ("failed", models.PositiveBigIntegerField(default=0)),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["hour", "worker"], name="cron_jobs_tally_hour")],
            },
        ),
        migrations.CreateModel(
            name="DeadLetter",
            fields=[],
            options={
                "verbose_name": "dead letter",
                "verbose_name_plural": "dead letters",
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=("django_cron_jobs.job",),
        ),
        migrations.CreateModel(
            name="JobAttempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField(verbose_name="number")),
                ("worker", NameField(max_length=200, verbose_name="worker")),
                ("due_at", UTCDateTimeField(verbose_name="due at")),
                ("started_at", UTCDateTimeField(null=True, verbose_name="started at")),
                ("finished_at", UTCDateTimeField(verbose_name="finished at")),
                (
                    "outcome",
                    models.CharField(
                        choices=[
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("timeout", "Timed out"),
                            ("crashed", "Crashed"),
                            ("lost", "Worker lost"),
                            ("interrupted", "Interrupted"),
                            ("cancelled", "Cancelled"),
                        ],
                        max_length=16,
                        verbose_name="outcome",
                    ),
                ),
                ("error", ProseField(blank=True, verbose_name="error")),
                ("error_type", ProseField(blank=True, verbose_name="error type")),
                ("output", ProseField(blank=True, verbose_name="output")),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=models.CASCADE,
                        related_name="history",
                        to="django_cron_jobs.job",
                        verbose_name="job",
                    ),
                ),
            ],
            options={
                "verbose_name": "attempt",
                "verbose_name_plural": "attempts",
                "ordering": ["id"],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ScheduleStats",
            fields=[
                (
                    "schedule",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=models.DO_NOTHING,
                        primary_key=True,
                        related_name="stats",
                        serialize=False,
                        to="django_cron_jobs.jobschedule",
                    ),
                ),
                ("last_run_at", UTCDateTimeField(null=True)),
                (
                    "last_result",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("scheduled", "Scheduled"),
                            ("pending", "Pending"),
                            ("processing", "Processing"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                            ("skipped", "Skipped"),
                        ],
                        max_length=16,
                    ),
                ),
                ("last_duration", models.FloatField(null=True)),
                ("last_success_at", UTCDateTimeField(null=True)),
                ("run_count", models.PositiveBigIntegerField(default=0)),
                ("fail_count", models.PositiveBigIntegerField(default=0)),
                ("consecutive_failures", models.PositiveBigIntegerField(default=0)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AddIndex(
            model_name="jobschedule",
            index=models.Index(fields=["enabled", "next_run_at"], name="cron_jobs_schedule_due"),
        ),
        migrations.AddField(
            model_name="job",
            name="schedule",
            field=models.ForeignKey(
                blank=True,
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=models.SET_NULL,
                related_name="jobs",
                to="django_cron_jobs.jobschedule",
                verbose_name="schedule",
            ),
        ),
        migrations.AddIndex(
            model_name="schedulestats",
            index=models.Index(fields=["consecutive_failures"], name="cron_jobs_stats_failing"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                fields=["status", "queue", "-priority", "run_at", "id"], name="cron_jobs_job_claim"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["status", "run_at", "id"], name="cron_jobs_job_due"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["schedule", "id"], name="cron_jobs_job_runs"),
        ),
        migrations.AddIndex(
            model_name="job", index=models.Index(fields=["name", "id"], name="cron_jobs_job_name")
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                fields=["status", "resolved_at", "finished_at"], name="cron_jobs_job_dead"
            ),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.UniqueConstraint(
                fields=("active_guard",), name="cron_jobs_job_guard"
            ),
        ),
    ]
