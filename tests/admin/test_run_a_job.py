"""Running a job from a form that is made from its handler's signature."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta
from decimal import Decimal
from io import StringIO
from threading import Barrier
from typing import Literal
from uuid import UUID

import pytest
from django.core.management import call_command
from django.db import connections

from django_cron_jobs import job, register_command, testing
from django_cron_jobs.engine.jobs import by_hand
from django_cron_jobs.handlers import registry
from django_cron_jobs.handlers.commands import split_arguments
from django_cron_jobs.models import Job
from django_cron_jobs.util.masking import STARS
from tests.fleet import ROOT
from tests.manual.guides import files_in
from tests.schedules import at

from .support import fresh, schedule

KEY = "3f2b8c1e-7d4a-4b6f-9e05-a1c2d3e4f567"
TYPED = {"order": "4711", "amount": " 19.90", "day": "2027-01-15", "reason": "lost"}


@pytest.fixture
def calls():
    seen = []

    @job("refund")
    def refund(
        order: int,
        amount: Decimal,
        day: date,
        reason: Literal["damaged", "lost"],
        notify: bool = True,
        note: str = "Sorry",
        ref: UUID | None = None,
        lines: list[int] | None = None,
        after: timedelta = timedelta(minutes=90),
        when: datetime | None = None,
        next=3,
        api_token: str = "default-token",
    ):
        """Refund an <b>order</b>,
        in whole or in part.

        This paragraph is for programmers.
        """
        seen.append({name: value for name, value in locals().items() if name != "seen"})

    return seen


def run(page, **typed):
    return page.press(
        "Run", **{f"job-{name.replace('run_at', 'run-at')}": v for name, v in typed.items()}
    )


def form_for(operator, name):
    return operator.open(f"job/run/form/?name={name}")


def test_the_form_gives_the_handler_its_types_and_opens_the_jobs_page(operator, calls):
    choices = operator.open(operator.open().link_to("job/run/"))
    assert "refund Refund an <b>order</b>, in whole or in part." in choices.text
    assert "programmers" not in choices.text
    form = operator.open(choices.link_to("name=refund"))
    assert "default-token" not in form.html

    page = run(form, **TYPED, ref=KEY.upper(), lines="[1, 2]", when="2027-01-15 09:30", notify=None)

    assert page.url.startswith(f"/admin/django_cron_jobs/job/{Job.objects.get().pk}/change/")
    assert "Begun by ada" in page.text
    testing.drain()
    assert calls == [
        {
            **{"order": 4711, "amount": Decimal("19.90"), "day": date(2027, 1, 15)},
            **{"reason": "lost", "notify": False, "note": "Sorry", "ref": UUID(KEY)},
            **{"lines": [1, 2], "after": timedelta(minutes=90), "when": at("15:30", 15)},
            **{"next": 3, "api_token": "default-token"},
        }
    ]


@pytest.mark.parametrize(
    ("name", "typed", "error"),
    [
        ("order", "", "This field is required."),
        ("order", "10m", "Enter a whole number."),
        ("amount", "19,90", "which is not a number, such as 19.90."),
        ("amount", "NaN", "which is not a number"),
        ("day", "2027-02-30", "which is not a date"),
        ("reason", "bored", "Select a valid choice."),
        ("lines", "[1, 2,]", "It has a comma after the last item."),
        ("note", "a\x00", "Null characters are not allowed."),
        ("lines", "[NaN]", "JSON cannot hold"),
        ("run_at", "2001-01-01", "is in the past."),
    ],
)
def test_what_does_not_fit_is_refused_and_the_rest_stays_typed(operator, calls, name, typed, error):
    page = run(form_for(operator, "refund"), **TYPED | {"next": "77", name: typed})

    assert error in page.text
    assert page.forms[""]["job-next"] == "77"
    assert not Job.objects.exists()


def test_it_can_run_at_a_chosen_time(clock, operator):
    run(form_for(operator, "add"), a="1", run_at="18:00")

    assert (Job.objects.get().status, Job.objects.get().run_at) == ("scheduled", at("00:00", 14))


def test_a_form_that_is_sent_again_makes_no_job_even_after_the_first_has_ended(operator):
    form = form_for(operator, "add")
    run(form, a="1")
    testing.drain()

    page = run(form, a="1")

    assert f"This form has been sent already, and made {Job.objects.get()}." in page.text
    run(form, a="2")
    run(form_for(operator, "add"), a="1")
    assert Job.objects.count() == 3


def test_two_requests_with_one_submission_race_to_one_job(transactional_db, staff):
    user, together = staff(), Barrier(4)

    def submit(_):
        together.wait()
        try:
            return by_hand.run(registry.handlers["add"], {"a": 1}, user=user, submission="same")
        finally:
            connections.close_all()

    with ThreadPoolExecutor(4) as pool:
        jobs = list(pool.map(submit, range(4)))

    assert set(jobs) == {Job.objects.get()}
    assert sum(each.created for each in jobs) == 1


def again(operator, earlier):
    testing.drain()
    return operator.open(operator.look_at(earlier).link_to("like="))


def test_run_again_fills_in_the_form_but_never_a_secret(operator, calls):
    typed = {"api_token": "hunter2-token", "when": "2027-01-15 09:30", "after": "2d", "ref": KEY}
    run(form_for(operator, "refund"), **TYPED, **typed, note="", lines="[1]")

    form = again(operator, Job.objects.get())

    assert "hunter2" not in form.html
    assert "This field is required." in run(form).text
    run(form, order="5", api_token="other-token")
    testing.drain()
    assert calls[1] == calls[0] | {"order": 5, "api_token": "other-token"}
    assert calls[0]["note"] == ""


def test_run_again_refuses_the_stars_of_a_nested_secret(operator):
    form = again(operator, Job.objects.enqueue("echo", {"login": {"password": "hunter2"}}))

    assert "hunter2" not in form.html
    assert STARS in form.html
    assert "Type the secret in their place." in run(form).text
    assert Job.objects.count() == 1


def test_run_again_keeps_types_that_no_annotation_names_and_says_what_it_leaves_out(operator):
    seen = []
    job("plain")(lambda day, who, tag="": seen.append((day, who, tag)))
    earlier = Job.objects.enqueue("plain", {"day": date(2027, 1, 15), "tag": [1], "old": 1})

    form = again(operator, earlier)
    run(form, who="Bob Smith")
    run(form, who="null")
    testing.drain()

    assert "that this form leaves out: old." in form.text
    assert seen == [(date(2027, 1, 15), who, [1]) for who in ("Bob Smith", None)]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("\u2014tag \u201ctwo words\u201d \u2013v 2", ["--tag", "two words", "-v", "2"]),
        ("\u2013-tag=\u2018it\u2019s\u2019 O\u2019Brien", ["--tag=it\u2019s", "O\u2019Brien"]),
        ("'\u201ckept\u201d \u2014too' a\u2014b", ["\u201ckept\u201d \u2014too", "a\u2014b"]),
    ],
)
def test_a_commands_line_loses_its_typesetting_in_both_forms(operator, line, words):
    register_command("check")
    row = schedule(job_name="check")

    run(form_for(operator, "check"), args=line)
    operator.look_at(row).press("Save", payload=f'{{"args": "{line}"}}')

    assert split_arguments(Job.objects.get().payload["args"]) == words
    assert split_arguments(fresh(row).payload["args"]) == words


def test_a_command_shows_its_help_and_refuses_a_shells_syntax(operator):
    register_command("check")
    form = form_for(operator, "check")

    assert "Checks the entire Django project" in operator.open("job/run/").text
    assert "--fail-level" in form.text
    assert "needs a shell" in run(form, args="--deploy > log").text
    assert not Job.objects.exists()


def test_a_schedules_form_refuses_text_that_does_not_fit_and_keeps_a_decimals_digits(operator):
    def pay(amount: Decimal): ...

    job("pay")(pay)
    row = schedule(job_name="pay", payload={"amount": "1"})

    page = operator.look_at(row).press("Save", payload='{"amount": "lots"}')

    assert page.errors == {"payload": "amount is 'lots', which is not a number, such as 19.90."}
    page.press("Save", payload='{"amount": 12345678901234567.89}')
    assert fresh(row).payload == {"amount": "12345678901234567.89"}


def test_the_guides_example_runs(db):
    [source] = files_in("docs/running-by-hand.md").values()
    exec(source, {"__name__": "shop.jobs"})
    [command] = re.findall("manage.py (.*) --wait", (ROOT / "docs/running-by-hand.md").read_text())

    call_command(*shlex.split(command), stdout=StringIO(), stderr=StringIO())
    testing.drain()

    assert Job.objects.get().history.get().output == "Refunding 19.90 for order 4711\n"
