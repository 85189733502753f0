from django.db import migrations, models

from django_cron_jobs.db.fields import (
    ExactJSONField,
    NameField,
    ProseField,
    UTCDateTimeField,
)
from django_cron_jobs.db.indexes import SparseIndex
from django_cron_jobs.util import clock


class Migration(migrations.Migration):
    dependencies = [("django_cron_jobs", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="Bookmark",
            fields=[
                ("name", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("job_id", models.BigIntegerField(default=0)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Hold",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("queue", NameField(max_length=200)),
                ("name", NameField(max_length=200)),
                ("bucket", models.BigIntegerField()),
                ("rule", models.BigIntegerField()),
                ("opens_at", UTCDateTimeField()),
                ("priority", models.IntegerField()),
                ("run_at", UTCDateTimeField()),
                ("job_id", models.BigIntegerField()),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="QueuePause",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("queue", NameField(blank=True, max_length=200, unique=True, verbose_name="queue")),
                ("until", UTCDateTimeField(null=True, verbose_name="until")),
            ],
            options={
                "verbose_name": "queue pause",
                "verbose_name_plural": "queue pauses",
                "permissions": [("pause_queue", "Can pause and resume queues")],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Start",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("limit", NameField(max_length=200)),
                ("bucket", models.BigIntegerField()),
                ("at", UTCDateTimeField()),
                ("counts_until", UTCDateTimeField()),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Turnstile",
            fields=[
                ("id", models.IntegerField(primary_key=True, serialize=False)),
                ("turn", models.BigIntegerField(default=0)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AddField(model_name="alert", name="details", field=ExactJSONField(null=True)),
        migrations.AddField(
            model_name="job", name="bucket", field=models.BigIntegerField(editable=False, null=True)
        ),
        migrations.AddField(
            model_name="job", name="live_output", field=ProseField(editable=False, null=True)
        ),
        migrations.AddField(
            model_name="job",
            name="never_expires",
            field=models.BooleanField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="job", name="payload_types", field=ExactJSONField(editable=False, null=True)
        ),
        migrations.AddField(
            model_name="job",
            name="progress",
            field=ExactJSONField(editable=False, null=True, verbose_name="progress"),
        ),
        migrations.AddField(
            model_name="job",
            name="start_within",
            field=models.FloatField(blank=True, null=True, verbose_name="start within"),
        ),
        migrations.AddField(
            model_name="jobschedule",
            name="backfill_total",
            field=models.IntegerField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="jobschedule",
            name="declared_extra",
            field=ExactJSONField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="jobschedule",
            name="ends_at",
            field=UTCDateTimeField(blank=True, null=True, verbose_name="ends at"),
        ),
        migrations.AddField(
            model_name="jobschedule",
            name="jitter",
            field=models.FloatField(blank=True, null=True, verbose_name="jitter"),
        ),
        migrations.AddField(
            model_name="jobschedule",
            name="owed_since",
            field=UTCDateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="jobschedule",
            name="paused_until",
            field=UTCDateTimeField(editable=False, null=True, verbose_name="paused until"),
        ),
        migrations.AddField(
            model_name="jobschedule",
            name="start_within",
            field=models.FloatField(blank=True, null=True, verbose_name="start within"),
        ),
        migrations.AddField(
            model_name="jobschedule",
            name="starts_at",
            field=UTCDateTimeField(blank=True, null=True, verbose_name="starts at"),
        ),
        migrations.AddField(
            model_name="jobschedule",
            name="succeed_within",
            field=models.FloatField(blank=True, null=True, verbose_name="succeed within"),
        ),
        # Existing rows get the time of the upgrade, so that no earlier due time makes them late.
        migrations.AddField(
            model_name="jobschedule",
            name="timed_from",
            field=UTCDateTimeField(default=clock.now, editable=False, null=True),
            preserve_default=False,
        ),
        migrations.AddField(
            model_name="jobschedule",
            name="turn_guard",
            field=models.CharField(editable=False, max_length=64, null=True),
        ),
        migrations.AddField(
            model_name="jobschedule",
            name="turn_job_id",
            field=models.BigIntegerField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="jobschedule",
            name="waiting_times",
            field=ExactJSONField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="schedulestats", name="covered_as_of", field=UTCDateTimeField(null=True)
        ),
        migrations.AddField(
            model_name="schedulestats", name="covered_until", field=UTCDateTimeField(null=True)
        ),
        migrations.AddField(
            model_name="schedulestats", name="last_job_id", field=models.BigIntegerField(null=True)
        ),
        migrations.AddField(model_name="worker", name="limits", field=ExactJSONField(null=True)),
        migrations.AddField(
            model_name="worker",
            name="stall",
            field=models.CharField(
                choices=[
                    ("recording", "the database refuses its results"),
                    ("claiming", "the database refuses its claims"),
                    ("children", "its child processes do not start"),
                    ("receivers", "its signal receivers have fallen behind"),
                    ("console", "its log handlers or its console have fallen behind"),
                ],
                max_length=16,
                null=True,
            ),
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
                ],
                max_length=16,
                verbose_name="outcome",
            ),
        ),
        migrations.AlterField(
            model_name="jobschedule",
            name="missed_run_policy",
            field=models.CharField(
                choices=[
                    ("run-once", "Run once to catch up"),
                    ("skip", "Skip"),
                    ("run-all", "Run each, oldest first"),
                ],
                default="run-once",
                max_length=16,
                verbose_name="missed runs",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                fields=["status", "-priority", "run_at", "id"], name="cron_jobs_job_order"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                fields=["status", "queue", "name", "bucket", "-priority", "run_at", "id"],
                name="cron_jobs_job_lane",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=SparseIndex(fields=["status", "start_within"], name="cron_jobs_job_expiring"),
        ),
        migrations.AddIndex(
            model_name="jobschedule",
            index=models.Index(fields=["owed_since"], name="cron_jobs_schedule_owed"),
        ),
        migrations.AddIndex(
            model_name="jobschedule",
            index=models.Index(fields=["job_name"], name="cron_jobs_schedule_job"),
        ),
        migrations.AddIndex(
            model_name="jobschedule",
            index=SparseIndex(fields=["paused_until"], name="cron_jobs_schedule_pause"),
        ),
        migrations.AddIndex(
            model_name="jobschedule",
            index=SparseIndex(fields=["turn_guard"], name="cron_jobs_schedule_turn"),
        ),
        migrations.AddIndex(
            model_name="hold",
            index=models.Index(
                fields=["queue", "name", "opens_at", "-priority", "run_at", "job_id"],
                name="cron_jobs_hold_order",
            ),
        ),
        migrations.AddIndex(
            model_name="hold", index=models.Index(fields=["bucket"], name="cron_jobs_hold_bucket")
        ),
        migrations.AddIndex(
            model_name="start",
            index=models.Index(fields=["bucket", "at"], name="cron_jobs_start_bucket"),
        ),
        migrations.AddIndex(
            model_name="start",
            index=models.Index(fields=["counts_until"], name="cron_jobs_start_end"),
        ),
    ]
