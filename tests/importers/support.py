from django_cron_jobs.importers import crontab


def read(*lines, **options):
    return crontab.read("\n".join(lines), **options).document()


def moved(*lines, **options):
    """Import these crontab lines, and return the only schedule."""
    found = read(*lines, **options)
    assert found["left"] == []
    (schedule,) = found["schedules"]
    return schedule


def reason(*lines, **options):
    """Import these crontab lines, and return the reason why the only entry was left."""
    found = read(*lines, **options)
    assert found["schedules"] == []
    (left,) = found["left"]
    return left["reason"]


def notes(*lines, **options):
    return "\n".join(read(*lines, **options)["notes"])


def words(schedule):
    return [schedule["job_name"], *schedule.get("payload", {}).get("args", [])]
