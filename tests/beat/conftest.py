import pytest
from celery import Celery

from tests.cli.test_subcommands import jobs


@pytest.fixture
def app(db, monkeypatch):
    """The project's Celery app."""
    monkeypatch.setenv("CELERY_SKIP_CHECKS", "1")
    with Celery("shop", broker="memory://") as app:
        app.conf.timezone = "Europe/Berlin"
        yield app


@pytest.fixture
def imported(app):
    """Imports with these entries in `beat_schedule`. Schedules and reasons come by name."""

    def run(*flags, **entries):
        app.conf.beat_schedule = entries
        found = jobs("import", "celery", "--json", *flags).json
        schedules = {each.pop("name"): each for each in found["schedules"]}
        return schedules, dict(each.values() for each in found["left"]), "\n".join(found["notes"])

    return run
