from django.db import migrations, models

from django_cron_jobs.db.indexes import BuildIndex, PendingIndex, SparseIndex, UniqueSparseIndex


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("django_cron_jobs", "0004_data")]

    operations = [
        BuildIndex(
            "blockedgroup",
            models.Index(
                fields=["opens_at", "-priority", "run_at", "job_id"], name="cron_jobs_blocked_order"
            ),
        ),
        BuildIndex(
            "blockedgroup", models.Index(fields=["bucket"], name="cron_jobs_blocked_bucket")
        ),
        BuildIndex(
            "ratelimitevent", models.Index(fields=["bucket", "at"], name="cron_jobs_rate_bucket")
        ),
        BuildIndex(
            "ratelimitevent", models.Index(fields=["counts_until"], name="cron_jobs_rate_end")
        ),
        BuildIndex(
            "jobschedule", models.Index(fields=["unmet_since"], name="cron_jobs_schedule_unmet")
        ),
        BuildIndex(
            "jobschedule", SparseIndex(fields=["catch_up_guard"], name="cron_jobs_schedule_behind")
        ),
        BuildIndex(
            "jobschedule", SparseIndex(fields=["calendar"], name="cron_jobs_schedule_calendar")
        ),
        BuildIndex(
            "schedulestats", SparseIndex(fields=["near_timeout"], name="cron_jobs_stats_slow")
        ),
        BuildIndex("job", SparseIndex(fields=["parent", "status"], name="cron_jobs_job_children")),
        BuildIndex(
            "job",
            UniqueSparseIndex(fields=["begun_by", "submission"], name="cron_jobs_job_by_hand"),
        ),
        BuildIndex("job", SparseIndex(fields=["replayed_from"], name="cron_jobs_job_replayed")),
        BuildIndex("job", SparseIndex(fields=["schedule", "id"], name="cron_jobs_job_runs")),
        BuildIndex(
            "job",
            PendingIndex(
                fields=["status", "-priority", "run_at", "id"], name="cron_jobs_job_order"
            ),
        ),
        BuildIndex(
            "job",
            PendingIndex(
                fields=["status", "queue", "name", "bucket", "-priority", "run_at", "id"],
                name="cron_jobs_job_lane",
            ),
        ),
    ]
