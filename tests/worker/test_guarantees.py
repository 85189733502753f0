"""docs/guarantees.md stays true to the code."""

import re

from django_cron_jobs.states import Status
from tests.fleet import ROOT

PAGE = (ROOT / "docs/guarantees.md").read_text()


def test_every_test_that_the_page_names_exists():
    sources = "".join(path.read_text() for path in (ROOT / "tests/worker").rglob("test_*.py"))

    named = set(re.findall(r"`(test_\w+)`", PAGE))

    assert named
    assert named - set(re.findall(r"^def (test_\w+)", sources, re.MULTILINE)) == set()


def test_the_table_of_changes_shows_every_status():
    assert set(re.findall(r"^\|[^|]+\| `(\w+)` \|", PAGE, re.MULTILINE)) == set(Status.values)
