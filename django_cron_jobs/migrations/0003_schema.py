from django.db import migrations, models

from django_cron_jobs.db.fields import (
    ExactJSONField,
    NameField,
    OptionalDictField,
    UTCDateTimeField,
)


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
        migrations.AddField("worker", "calendars", ExactJSONField(null=True)),
        migrations.AddField("queuepause", "since", UTCDateTimeField(null=True)),
        migrations.AddField(
            "jobschedule", "jittered_from", UTCDateTimeField(editable=False, null=True)
        ),
        migrations.AddField(
            "jobschedule", "armed_after", UTCDateTimeField(editable=False, null=True)
        ),
        migrations.AddField(
            "jobschedule",
            "calendar",
            NameField(blank=True, max_length=100, null=True, verbose_name="calendar"),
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
        migrations.AddField("schedulestats", "near_timeout", models.FloatField(null=True)),
        migrations.AddField("schedulestats", "usual_duration", models.FloatField(null=True)),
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
            "jobattempt", "cpu_time", models.FloatField(null=True, verbose_name="CPU time")
        ),
        migrations.AddField(
            "jobattempt",
            "peak_memory",
            models.BigIntegerField(null=True, verbose_name="peak memory"),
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
        # The jobs' table comes last, because it stays locked from here until the commit.
        migrations.AddField("job", "debounce", models.FloatField(editable=False, null=True)),
        migrations.AddField(
            "job", "awaited_guard", models.CharField(max_length=64, editable=False, null=True)
        ),
        migrations.AddField(
            "job", "enqueued_by", models.CharField(max_length=64, editable=False, null=True)
        ),
        migrations.AddField(
            "job", "cancelled_with_parent", models.BooleanField(editable=False, null=True)
        ),
        migrations.AddField(
            "job", "current_step", NameField(max_length=200, editable=False, null=True)
        ),
        migrations.AddField(
            "job", "meta", OptionalDictField(blank=True, null=True, verbose_name="meta")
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
            "job", "parent_step", NameField(max_length=200, editable=False, null=True)
        ),
        migrations.AddField(
            "job", "begun_by", NameField(max_length=200, editable=False, null=True)
        ),
        migrations.AddField(
            "job", "submission", models.CharField(max_length=32, editable=False, null=True)
        ),
        migrations.AddField("job", "replayed_from", UTCDateTimeField(editable=False, null=True)),
        migrations.AddField("job", "first_started_at", UTCDateTimeField(editable=False, null=True)),
        migrations.AddField("job", "longest_stretch", models.FloatField(editable=False, null=True)),
    ]
