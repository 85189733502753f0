"""10,000 schedules and 1.6 million jobs, made inside the database."""

from django.db import connection

from django_cron_jobs.models import Job, JobSchedule, ScheduleStats
from django_cron_jobs.util import clock

SCHEDULES = 10_000
BUSY_SCHEDULE = 1
DAY = 86_400


def build():
    JobSchedule.objects.bulk_create(
        JobSchedule(pk=pk, name=f"schedule-{pk}", job_name="echo", cron=f"{pk % 60} * * * *")
        for pk in range(1, SCHEDULES + 1)
    )
    JobSchedule.objects.fire_due()  # Gives each its next time.
    ScheduleStats.objects.bulk_create(
        ScheduleStats(
            pk=pk,
            run_count=40,
            last_result="completed",
            last_run_at=clock.now(),
            usual_duration=pk % 900,
        )
        for pk in range(1, SCHEDULES + 1)
    )
    # Oldest first. What is looked for most lies behind the most rows, which is the hard case.
    add_finished(1_000, days_ago=14, name="'rare'", queue="'rare'")
    add_finished(500_000, days_ago=13, schedule_id=BUSY_SCHEDULE)
    add_finished(448_000, days_ago=6, schedule_id=f"2 + MOD(n, {SCHEDULES - 1})")
    add_finished(1_000, days_ago=2, replayed_from=seconds_from_now(f"n - {10 * DAY}"))
    add_failed(30_000, resolved_at=seconds_from_now(0))
    add_failed(15_000, error_place="CONCAT('jobs.py:', MOD(n, 40))")
    add_failed(5_000, error_place="'one bug'")
    add_jobs(400_000, "pending", run_at=seconds_from_now("n / 100 - 5000"))
    add_jobs(200_000, "scheduled", run_at=seconds_from_now(f"n + {DAY}"), priority=10)
    analyze = "VACUUM ANALYZE" if connection.vendor == "postgresql" else "ANALYZE TABLE"
    with connection.cursor() as cursor:
        for model in Job, JobSchedule, ScheduleStats:
            cursor.execute(f"{analyze} {model._meta.db_table}")


def add_failed(count, **columns):
    error = {"error_type": "'ValueError'", "last_error": "CONCAT('ValueError: order ', n)"}
    add_finished(count, days_ago=1, status="failed", **error, **columns)


def add_finished(count, days_ago, status="completed", **columns):
    then = seconds_from_now(f"n - {days_ago * DAY}")
    times = dict.fromkeys(["created_at", "run_at", "started_at", "finished_at"], then)
    add_jobs(count, status, attempts=1, **times, **columns)


def add_jobs(count, status, **columns):
    """Each column is an SQL expression, in which `n` counts from zero."""
    blank = {field.column: "''" for field in Job._meta.fields if field.get_default() == ""}
    columns = {
        **{name: value for name, value in blank.items() if name != "active_guard"},
        **dict.fromkeys(["priority", "attempts", "attempts_before_replay"], 0),
        "name": "CONCAT('job-', MOD(n, 5))",
        "status": f"'{status}'",
        "queue": "'default'",
        "payload": """'{"customer": 12345, "reason": "a payload of the usual size"}'""",
        "cancel_requested": "FALSE",
        "created_at": seconds_from_now(0),
        **columns,
    }
    with connection.cursor() as cursor:
        cursor.execute(
            f"""
            INSERT INTO {Job._meta.db_table} ({", ".join(columns)})
            WITH RECURSIVE k AS (SELECT 0 AS i UNION ALL SELECT i + 1 FROM k WHERE i < 999)
            SELECT {", ".join(map(str, columns.values()))}
            FROM (SELECT a.i * 1000 + b.i AS n FROM k a, k b WHERE a.i < {count // 1000}) numbers
            ORDER BY n
            """
        )


def seconds_from_now(seconds):
    if connection.vendor == "postgresql":
        return f"now() + ({seconds}) * INTERVAL '1 second'"
    return f"UTC_TIMESTAMP(6) + INTERVAL ({seconds}) SECOND"
