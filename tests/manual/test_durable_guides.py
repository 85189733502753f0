"""The examples of the guides to durable jobs, to context and to porting Celery tasks."""

from importlib import import_module

import pytest
from django.utils import translation

from django_cron_jobs import job, signals
from django_cron_jobs.models import Job
from django_cron_jobs.testing import drain

from .guides import Project, files_in
from .support import durable_jobs, porting_celery_tasks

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


def test_the_celery_guide(clock, settings, make_app, request, caplog):
    page = "docs/porting-celery-tasks.md"
    storage = {"storage.py": porting_celery_tasks.FILES["photos/storage.py"]}
    make_app("photos", files_in(page, "photos") | storage)
    exec(files_in(page)["settings.py"], namespace := {})
    settings.CRON_JOBS = namespace["CRON_JOBS"]
    jobs, uploads, albums, hooks, waiting, storage = (
        import_module(f"photos.{name}")
        for name in ("jobs", "uploads", "albums", "hooks", "waiting", "storage")
    )
    request.addfinalizer(lambda: signals.job_failed.disconnect(hooks.on_failure))
    caplog.set_level("INFO", hooks.logger.name)
    resized, upload = jobs.on_upload(7), uploads.on_publish([1, 2], "ana")
    album, empty = albums.make_album.enqueue([1, 2]), albums.make_album.enqueue([])

    clock.shift(61)
    drain(interrupt=True)

    results = [waiting.wait_for(each) for each in (resized, upload, album)]
    assert results == ["7-400.jpg", None, "cover-1-800.jpg"]
    assert (storage.stored, upload.progress["done"]) == ([(1, "ana"), (2, "ana")], 2)
    with pytest.raises(RuntimeError, match="ChildJobsFailed"):
        waiting.wait_for(empty)
    assert Job.objects.get(name="photos.apologise").result.startswith("Sorry: IndexError")
    logged = [each.getMessage() for each in caplog.records if each.name == hooks.logger.name]
    assert {"photos.resize began for nobody", "photos.upload began for ana"} < {*logged}
    failed = [line.split()[0] for line in logged if " failed: " in line]
    assert failed == ["photos.make_cover", "photos.make_album"]
