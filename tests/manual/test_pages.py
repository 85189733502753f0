"""What the manual says of the code is true. `tox -e docs` checks its links."""

import re
from dataclasses import fields
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace
from uuid import uuid4

from django_cron_jobs.models import Job
from django_cron_jobs.testing import TickReport, drain
from django_cron_jobs.util import conf
from tests.fleet import ROOT

CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def test_the_architecture_page_names_real_files():
    paths = re.findall(r"`(\w+/(?:\w+\.py)?)`", prose(ROOT / "docs" / "architecture.md"))
    assert len(paths) > 10
    assert [path for path in paths if not (ROOT / "django_cron_jobs" / path).exists()] == []


def test_the_reference_lists_exactly_the_settings():
    table = prose(ROOT / "docs" / "reference.md").partition("## Settings")[2]
    listed = re.findall(r"^\| `(\w+)`", table, re.MULTILINE)
    assert sorted(listed) == sorted(key.name.upper() for key in fields(conf.Settings))


def test_the_examples_of_the_jobs_guide_run(db):
    namespace = {"__name__": "example"}
    for _, code in CODE_BLOCK.findall((ROOT / "docs" / "jobs.md").read_text()):
        exec(code, namespace)

    assert drain().completed == 5
    waiting = Job.objects.filter(status="scheduled").order_by("id")
    assert [job.payload for job in waiting] == [{"invoice_id": 8}, {"ids": [12]}]


def test_the_examples_of_the_limits_guide_run(db):
    answers = (SimpleNamespace(status_code=code) for code in [429] + [200] * 99)
    namespace = {
        "__name__": "example",
        "call_gateway": lambda account_id, amount: next(answers),
        "end_of_maintenance": datetime(2099, 1, 1, tzinfo=UTC),
    }
    for _, code in CODE_BLOCK.findall((ROOT / "docs" / "limits.md").read_text()):
        exec(code, namespace)
    namespace["charge"].enqueue_many([{"account_id": uuid4(), "amount": Decimal(5)}] * 110)

    assert drain() == TickReport(claimed=100, completed=99, snoozed=1)
