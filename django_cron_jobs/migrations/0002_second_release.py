from django.db import migrations, models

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
    ]
