"""django-extensions has a `runjobs` command too, and looks for a `jobs` package in each app."""

from tests.manual.guides import Project

SHARED_JOBS_PACKAGE = {
    "reports/jobs/__init__.py": """
from django_cron_jobs import job, register_command

register_command("runjobs")

@job("ours")
def ours():
    print("Our job ran")
""",
    "reports/jobs/daily/theirs.py": """
from django_extensions.management.jobs import DailyJob

class Job(DailyJob):
    def execute(self):
        print("Their job ran")
""",
}


def project_with(folder, *apps):
    project = Project(folder / "site").install(*apps, "reports").add(SHARED_JOBS_PACKAGE)
    project.manage("migrate")
    return project


def enqueue(project, *jobs):
    script = f"from django_cron_jobs.models import Job\nfor j in {jobs}: Job.objects.enqueue(*j)"
    project.manage("shell", "--command", script)


def import_their_line(project, status):
    (project.folder / "crontab").write_text("@daily python manage.py runjobs daily")
    return project.manage("jobs", "import", "crontab", "crontab", "--timezone=UTC", status=status)


def test_with_ours_first_runjobs_is_the_worker(tmp_path):
    project = project_with(tmp_path, "django_cron_jobs", "django_extensions")
    enqueue(project, ["ours"])

    output = project.manage("runjobs", "--once", "--concurrency=1")

    assert "Our job ran" in output
    assert "W004" not in output
    assert "unrecognized arguments: daily" in project.manage("runjobs", "daily", status=2)
    assert "'django_extensions' above" in import_their_line(project, status=3)


def test_with_theirs_first_a_check_points_to_jobs_run(tmp_path):
    project = project_with(tmp_path, "django_extensions", "django_cron_jobs")
    enqueue(project, ["ours"], ["runjobs", {"args": ["daily"]}])

    output = project.manage("jobs", "run", "--once", "--concurrency=1")

    assert "(django_cron_jobs.W004) `manage.py runjobs` is the command of django_ext" in output
    assert "Our job ran" in output
    assert "Their job ran" in output
    assert 'register_command("runjobs")' in import_their_line(project, status=0)
