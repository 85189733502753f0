"""Moves values to where they are now kept, and then removes their old columns."""

from typing import Any

from django.db import migrations, models, router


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
        alert.save(using=schema_editor.connection.alias)


def move_prune_cursor(apps: Any, schema_editor: Any) -> None:
    workers = _rows(apps, schema_editor, "Worker")
    for cursor in _rows(apps, schema_editor, "Bookmark").values_list("job_id", flat=True):
        workers.update(prune_cursor=cursor)


class Migration(migrations.Migration):
    dependencies = [("django_cron_jobs", "0003_schema")]

    operations = [
        migrations.RunPython(join_declarations, migrations.RunPython.noop),
        migrations.RunPython(cover_successes, migrations.RunPython.noop),
        migrations.RunPython(move_alert_names, migrations.RunPython.noop),
        migrations.RunPython(move_prune_cursor, migrations.RunPython.noop),
        migrations.RemoveField("jobschedule", "declared_extra"),
        migrations.RemoveField("jobschedule", "firing_token"),
        migrations.RemoveField("schedulestats", "covered_as_of"),
        migrations.RemoveField("alert", "details"),
        migrations.DeleteModel("Bookmark"),
    ]
