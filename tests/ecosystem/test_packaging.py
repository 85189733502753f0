"""What a new user gets: the package installed by pip, far from the checkout."""

import re
import subprocess
import sys
import venv
from functools import cache

import pytest

from tests.manual.guides import Project, files_in

from ..fleet import ROOT

# The strictest storage: it refuses a page or a stylesheet that names a missing file.
PRODUCTION = """
DEBUG, ALLOWED_HOSTS = False, ["testserver"]
STATIC_ROOT = BASE_DIR / "static"
STORAGES = {
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.ManifestStaticFilesStorage"}
}
"""
OPEN_THE_DASHBOARD = """
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client

call_command("collectstatic", interactive=False)
client = Client()
client.force_login(User.objects.create_superuser("ada"))
response = client.get("/admin/django_cron_jobs/", follow=True)
assert response.status_code == 200, response
print(response.text)
"""
TYPED_USE = """
from django_cron_jobs import current_job, job, register_command
from reports.jobs import build_report

build_report.enqueue(kind="daily")
build_report.using(delay=60, unique_key="daily").enqueue("daily")
rows = build_report(kind="daily")["rows"]
register_command("clearsessions", timeout=60).enqueue(args=["-v", 2])

build_report.enqueue(kind=7)  # arg-type
build_report.enqueue(knid="daily")  # call-arg
build_report.enqueue()  # call-arg
build_report.using(delay=60).enqueue(kind=None)  # arg-type
build_report.using(delay="soon")  # arg-type
build_report.using(dealy=60)  # call-arg
job("name", timeout="1h")  # call-overload
current_job().attempt  # union-attr
"""


def python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, timeout=300)


@pytest.fixture(scope="module")
def quickstart(tmp_path_factory):
    """Follows the README in a new environment, into which one kind of distribution is installed."""
    dist = tmp_path_factory.mktemp("dist")
    python("-m", "build", "--outdir", dist, ROOT)
    (wheel,), (sdist,) = dist.glob("*.whl"), dist.glob("*.tar.gz")
    sources = {"wheel": wheel, "sdist": sdist, "git": f"git+{ROOT.as_uri()}"}

    @cache
    def follow(kind):
        folder = tmp_path_factory.mktemp(kind)
        venv.create(folder / "venv", symlinks=True)
        interpreter = folder / "venv/bin/python"
        python("-m", "pip", "--python", interpreter, "install", "--no-compile", sources[kind])
        project = Project(folder / "site", interpreter)
        project.manage("startapp", "reports")
        return project.add(files_in("README.md"))

    return follow


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_the_quickstart_fires_and_the_dashboard_shows_it(quickstart, start, kind):
    project = quickstart(kind)
    project.manage("migrate")

    worker = start(project, "manage.py", "runjobs").wait_for_output("Building the sales report")

    assert worker.stop() == 0
    project.add({"settings.py": PRODUCTION})
    page = project.manage("shell", "--command", OPEN_THE_DASHBOARD)
    assert "sales-report" in page
    our_files = re.findall(r'"/(static/django_cron_jobs/[^"]+)"', page)
    assert {path.rpartition(".")[2] for path in our_files} >= {"css", "js"}
    assert all((project.folder / path).stat().st_size for path in our_files)


def test_a_type_checker_flags_wrong_arguments_and_only_those(quickstart):
    project = quickstart("wheel")
    (project.folder / "use.py").write_text(TYPED_USE)

    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--python-executable", project.python, "use.py"],
        cwd=project.folder,
        capture_output=True,
        text=True,
    )

    flagged = re.findall(r"^(\S+):(\d+): error: .*\[([\w-]+)\]$", checked.stdout, re.MULTILINE)
    assert flagged == [
        ("use.py", str(number), line.partition("  # ")[2])
        for number, line in enumerate(TYPED_USE.splitlines(), start=1)
        if "  # " in line
    ]
