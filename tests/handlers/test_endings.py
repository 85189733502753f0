"""What a handler returns, and what it leaves open."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction

from django_cron_jobs import InvalidInputError, job
from django_cron_jobs.models import Job
from django_cron_jobs.testing import drain
from tests.fleet import wait_for_status


class Unprintable:
    def __repr__(self):
        raise ValueError


@job("leaves_open", max_attempts=1)
def leaves_open(how):
    match how:
        case "atomic":
            transaction.atomic().__enter__()
        case "autocommit":
            transaction.set_autocommit(False)
        case "sql":
            connection.cursor().execute("BEGIN")
    connection.cursor().execute("INSERT INTO auth_group (name) VALUES (%s)", [how])


def result_of(value):
    job("returns")(lambda: value).enqueue()
    drain(raise_errors=True)
    return Job.objects.get().result


def test_typed_values_are_kept_as_strings_beside_the_rest(db):
    rows = [{"id": number} for number in range(200)]
    typed = [Decimal("1.10"), UUID(int=1), date(2027, 1, 2), datetime(2027, 1, 2, tzinfo=UTC)]

    assert result_of({"rows": rows, "typed": typed, date(2027, 1, 3): timedelta(hours=1)}) == {
        "rows": rows,
        "typed": ["1.10", str(UUID(int=1)), "2027-01-02", "2027-01-02T00:00:00+00:00"],
        "2027-01-03": "P0DT01H00M00S",
    }


def test_any_other_value_is_described_in_its_place(db):
    kept = result_of({7: [{1}, float("nan"), "a\0", Group.objects.all(), Unprintable()], None: 1})

    assert kept["7"][:4] == ["{1}", "nan", "a\\x00", "<QuerySet of Group>"]
    assert "Unprintable" in kept["7"][4]
    assert kept["null"] == 1


def test_a_result_that_contains_itself_many_times_is_described(db):
    loop = []
    loop += [loop] * 10
    assert result_of(loop).startswith("[[[")


@pytest.mark.parametrize("how", ["atomic", "autocommit", "sql"])
def test_returning_with_a_transaction_open_fails_the_attempt(fleet, how):
    left_open, following = leaves_open.enqueue(how), leaves_open.enqueue("committed")

    fleet.run_once(SANDBOX_IMPORTS=[__name__])

    assert "a transaction still open" in wait_for_status(left_open, "failed").last_error
    wait_for_status(following, "completed")
    assert [group.name for group in Group.objects.all()] == ["committed"]


def test_it_fails_in_the_test_kit_too_and_the_test_goes_on(db):
    leaves_open.enqueue("atomic")

    assert drain().failed == 1
    assert not Group.objects.exists()


def test_a_misspelt_argument_is_refused_at_once_unless_the_job_is_enqueued_by_name(db):
    with pytest.raises(InvalidInputError, match="Its keys are: hwo"):
        leaves_open.enqueue(hwo="sql")
    with pytest.raises(InvalidInputError, match="Its keys are: hwo"):
        leaves_open.enqueue_many([{"how": "sql"}, {"hwo": "sql"}])
    assert not Job.objects.exists()

    assert Job.objects.enqueue("leaves_open", {"hwo": "sql"}).created
