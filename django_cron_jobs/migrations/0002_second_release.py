from django.db import migrations, models

import django_cron_jobs.core.clock
import django_cron_jobs.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("django_cron_jobs", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Bookmark",
            fields=[
                ("name", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("job_id", models.BigIntegerField(default=0)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="alert",
            name="details",
            field=django_cron_jobs.models.fields.ExactJSONField(null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="live_output",
            field=django_cron_jobs.models.fields.ProseField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="progress",
            field=django_cron_jobs.models.fields.ExactJSONField(
                editable=False, null=True, verbose_name="progress"
            ),
        ),
        migrations.AddField(
            model_name="jobschedule",
            name="declared_extra",
            field=django_cron_jobs.models.fields.ExactJSONField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="jobschedule",
            name="owed_since",
            field=django_cron_jobs.models.fields.UTCDateTimeField(editable=False, null=True),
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
            field=django_cron_jobs.models.fields.UTCDateTimeField(
                default=django_cron_jobs.core.clock.now, editable=False, null=True
            ),
            preserve_default=False,
        ),
        migrations.AddField(
            model_name="schedulestats",
            name="covered_as_of",
            field=django_cron_jobs.models.fields.UTCDateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="schedulestats",
            name="covered_until",
            field=django_cron_jobs.models.fields.UTCDateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="schedulestats",
            name="last_job_id",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="worker",
            name="stall",
            field=models.CharField(
                choices=[
                    ("recording", "the database refuses its results"),
                    ("children", "its child processes do not start"),
                    ("receivers", "its signal receivers have fallen behind"),
                    ("console", "its log handlers or its console have fallen behind"),
                ],
                max_length=16,
                null=True,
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
                fields=["status", "queue", "name", "-priority", "run_at", "id"],
                name="cron_jobs_job_lane",
            ),
        ),
        migrations.AddIndex(
            model_name="jobschedule",
            index=models.Index(fields=["owed_since"], name="cron_jobs_schedule_owed"),
        ),
        migrations.AddIndex(
            model_name="jobschedule",
            index=models.Index(fields=["job_name"], name="cron_jobs_schedule_job"),
        ),
    ]
