"""Runs one page's examples inside its project. See test_examples.py."""

import doctest
import gc
import json
import os
import sys
from importlib import import_module
from pathlib import Path

import django
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connections
from django.test.utils import setup_test_environment, teardown_test_environment


def refuse_the_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError(f"An example tried to use the network: {arguments}")


def run_blocks(blocks):
    """In one namespace, as in a shell. A block with prompts must print what it shows."""
    namespace = {"__name__": "example"}
    for page, line, source in blocks:
        if source.startswith(">>>"):
            test = doctest.DocTestParser().get_doctest(source, namespace, page, page, line)
            runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
            assert not runner.run(test, clear_globs=False).failed
            namespace.update(test.globs)
        else:
            exec(compile("\n" * line + source, page, "exec"), namespace)


def run_jobs(meant_to_fail):
    """Run what was enqueued, delayed or not, and each schedule that has not run yet."""
    from django_cron_jobs.handlers import discovery
    from django_cron_jobs.models import Job, JobAttempt, JobSchedule
    from django_cron_jobs.testing import drain

    drain()
    for schedule in JobSchedule.objects.filter(jobs=None):
        JobSchedule.objects.trigger(schedule.name)
    for _ in range(5):  # Not until none is left: a job may snooze for ever.
        Job.objects.filter(status="scheduled").reschedule()
        drain()
    unknown = {job.name for job in Job.objects.all() if not discovery.find_handler(job.name)}
    assert not unknown, f"These jobs have no handler: {unknown}"
    failed = dict(JobAttempt.objects.filter(outcome="failed").values_list("job__name", "error"))
    failed = dict(Job.objects.filter(status="failed").values_list("name", "last_error")) | failed
    assert failed.keys() == set(meant_to_fail), f"FAILS is {meant_to_fail}. These failed: {failed}"


def main(paths, blocks, meant_to_fail):
    gc.disable()
    sys.addaudithook(refuse_the_network)
    os.environ.update(DJANGO_SETTINGS_MODULE="mysite.settings", CELERY_BROKER_URL="memory://")
    django.setup()
    setup_test_environment()  # Keeps mail in memory.
    # Straight from the models: a page's apps have no migrations, and the others' take a second.
    settings.MIGRATION_MODULES = {app.label: None for app in apps.get_app_configs()}
    for alias in connections:
        call_command("migrate", database=alias, run_syncdb=True, verbosity=0)
    call_command("check", fail_level="WARNING")
    tests = [path for path in paths if Path(path).name.startswith("test")]
    for path in paths:
        if path not in (*tests, "settings.py", "urls.py"):
            import_module(path.removesuffix(".py").removesuffix("/__init__").replace("/", "."))
    run_blocks(blocks)
    run_jobs(meant_to_fail)
    teardown_test_environment()
    if tests:
        import pytest

        sys.exit(pytest.main(["--no-migrations", *tests]))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
