"""A job runs what a direct call of its handler runs."""

from importlib import import_module

import pytest
from django.contrib.auth.models import Group
from django.core import checks

from django_cron_jobs import InvalidInputError
from django_cron_jobs.models import Job
from django_cron_jobs.testing import drain

DECORATED = """
    import functools

    from django.contrib.auth.models import Group
    from django.db import transaction

    from django_cron_jobs import current_job, job

    def without_wraps(function):
        return lambda: ["outer", function()]

    class Wrapper:
        def __init__(self, function):
            self.function = function

        def __call__(self):
            return ["outer", self.function()]

    def supplying(function):
        return functools.wraps(function)(lambda: function("outer"))

    @transaction.atomic
    @job("debit", retry_delay=0)
    def debit(amount):
        Group.objects.create(name=f"{amount} in attempt {current_job().attempt}")
        raise ValueError

    @without_wraps
    @job("closure")
    def closure(): return "inner"

    @Wrapper
    @job("instance")
    def instance(): return "inner"

    @supplying
    @job("argument")
    def argument(word): return [word, "inner"]

    @job("one")
    @job("two")
    def twice(): return ["outer", "inner"]

    class Reports:
        @staticmethod
        @without_wraps
        @job("static")
        def static(): return "inner"

    @job("first")
    def _(): return ["outer", "inner"]

    @job("second")
    def _(): return "another function of that name"
"""
HIDDEN = """
    from django.db import transaction

    from django_cron_jobs import job

    def register():
        @transaction.atomic
        @job("nested")
        def nested(): ...

        @job("plain")
        @transaction.atomic
        def plain(): ...

    register()
"""


def errors():
    return [each for each in checks.run_checks(tags=["cron_jobs"]) if each.is_serious()]


def test_a_failed_transaction_above_job_commits_nothing(db, make_app):
    jobs = import_module(make_app("bank", {"jobs.py": DECORATED}) + ".jobs")
    jobs.debit.enqueue(100)

    assert (drain().failed, Group.objects.count()) == (1, 0)
    with pytest.raises(InvalidInputError, match="amont"):
        jobs.debit.enqueue(amont=100)


@pytest.mark.parametrize("name", ["closure", "instance", "argument", "two", "static", "first"])
def test_each_kind_of_decorator_above_job_runs(db, make_app, name):
    import_module(make_app("bank", {"jobs.py": DECORATED}) + ".jobs")
    Job.objects.enqueue(name)

    drain(raise_errors=True)

    assert (Job.objects.get().result, errors()) == (["outer", "inner"], [])


def test_one_that_cannot_be_found_stops_the_worker_from_starting(make_app):
    import_module(make_app("bank", {"jobs.py": HIDDEN}) + ".jobs")

    [error] = errors()

    assert error.id == "django_cron_jobs.E008"
    assert "bank.jobs.register.<locals>.nested" in error.msg
