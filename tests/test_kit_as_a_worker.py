"""Where a job under the test kit could tell that it is in a test."""

from unittest.mock import patch

import pytest
from django.utils import timezone

from django_cron_jobs import JobStopped, job
from django_cron_jobs.handlers import registry
from django_cron_jobs.testing import tick


@pytest.fixture(autouse=True)
def own_handlers(db):
    with patch.dict(registry.handlers):
        yield


def test_a_job_does_not_see_the_tests_context_variables(settings):
    added = job("zone")(lambda: timezone.get_current_timezone_name()).enqueue()

    with timezone.override("Asia/Tokyo"):
        tick()

    added.refresh_from_db()
    assert added.result == settings.TIME_ZONE


@pytest.mark.parametrize(
    ("reason", "outcome", "status", "attempts"),
    [
        ("shutdown", "interrupted", "pending", 0),
        ("timeout", "timeout", "scheduled", 1),
        ("cancelled", "cancelled", "cancelled", 1),
    ],
)
def test_a_mock_can_stop_a_job(reason, outcome, status, attempts):
    def stop():
        raise JobStopped(reason)

    added = job("stop")(stop).enqueue()

    tick(raise_errors=True)

    added.refresh_from_db()
    assert (added.history.get().outcome, added.status, added.attempts) == (
        outcome,
        status,
        attempts,
    )
