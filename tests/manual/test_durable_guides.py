"""The examples of the guides to durable jobs, to context and to porting Celery tasks."""

from importlib import import_module

import pytest
from django.utils import translation

from django_cron_jobs import job, signals
from django_cron_jobs.models import Job
from django_cron_jobs.testing import drain

from .guides import Project, files_in
from .support import durable_jobs

BANK = durable_jobs.FILES | {
    "bank/test_the_rest.py": """
from datetime import timedelta
from django.test import TestCase
from django.utils import timezone
from django_cron_jobs.testing import drain
from . import jobs, outside
from .models import Account

class TheRest(TestCase):
    def test_a_payment(self):
        account = Account.objects.create()
        jobs.top_up.enqueue(account.pk, 5)
        jobs.credit.enqueue(account.pk, 1)
        drain(until=timezone.now() + timedelta(hours=1), interrupt=True)
        assert (len(outside.charges), len(set(outside.charges))) == (2, 1)
        assert Account.objects.get().balance == 6

    def test_a_confirmation(self):
        account = jobs.open_account()
        drain()
        jobs.confirm(account.pk)
        drain()
        assert outside.sent[-1] == (account.pk, "Getting started")

    def test_statements(self):
        account = Account.objects.create()
        jobs.send_all_statements.enqueue()
        drain(interrupt=True)
        assert (outside.sent[-1], outside.reports) == ((account.pk, "Your statement"), [0])
""",
}


def test_the_durable_jobs_guide(tmp_path):
    project = Project(tmp_path / "site").install("django_cron_jobs", "bank")
    project.add(files_in("docs/durable-jobs.md") | BANK).manage("makemigrations", "bank")

    assert "Ran 5 tests" in project.manage("test")


def test_the_context_guide(db, settings, make_app):
    make_app("context_guide", files_in("docs/context.md", "shop"))
    settings.CRON_JOBS = {"MIDDLEWARE": ["context_guide.language.LanguageMiddleware"]}
    with translation.override("de"):
        job("language")(lambda: translation.get_language()).enqueue()

    drain()

    assert Job.objects.get().result == "de"


def test_the_celery_guide(clock, settings, make_app, request):
    make_app("photos", files_in("docs/porting-celery-tasks.md", "photos"))
    settings.CRON_JOBS = {"MIDDLEWARE": ["photos.hooks.Audit"]}
    jobs, uploads, albums, hooks, waiting = (
        import_module(f"photos.{name}")
        for name in ("jobs", "uploads", "albums", "hooks", "waiting")
    )
    request.addfinalizer(lambda: signals.job_failed.disconnect(hooks.on_failure))
    made = [jobs.on_upload(), uploads.on_publish(), albums.album.enqueue([1, 2])]
    empty = albums.album.enqueue([])

    clock.shift(1)
    drain(interrupt=True)

    assert [waiting.get(each) for each in made] == ["7 at 400", "ana", 50]
    assert made[1].progress["done"] == 3
    with pytest.raises(RuntimeError, match="ChildJobsFailed"):
        waiting.get(empty)
    assert Job.objects.get(name="photos.apologise").result.startswith("Sorry: ZeroDivisionError")
    assert {("began", "photos.resize", "nobody"), ("began", "photos.upload", "ana")} < {
        *hooks.events
    }
    assert [each[1] for each in hooks.events if each[0] == "failed"] == [
        "photos.count",
        "photos.album",
    ]
