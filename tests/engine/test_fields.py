"""A project's own queries get the same answers on every database."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.db import connection
from django.db.models import Max
from django.db.models.functions import TruncDate, TruncHour

from django_cron_jobs.models import Job, JobSchedule
from tests.worker.support import in_local_time

pytestmark = pytest.mark.django_db

CHICAGO = ZoneInfo("America/Chicago")
LOOKALIKES = ["aB", "Ab", "aB ", "e", "é", "🙂", "🙃"]


def test_dates_and_hours_are_those_of_the_current_zone(settings):
    if not connection.features.has_zoneinfo_database:
        pytest.skip("Django needs the server's time zone tables for these lookups")
    settings.TIME_ZONE = CHICAGO.key
    evening = datetime(2027, 1, 15, 20, 30, tzinfo=CHICAGO)  # In UTC it is the 16th already.
    Job.objects.enqueue("echo", run_at=evening)

    day, hour, whole_hour = Job.objects.values_list(
        TruncDate("run_at"), "run_at__hour", TruncHour("run_at")
    ).get(run_at__date=date(2027, 1, 15))

    assert (day, hour) == (date(2027, 1, 15), 20)
    assert whole_hour.isoformat() == "2027-01-15T20:00:00-06:00"


@pytest.mark.parametrize("use_tz", [True, False])
@in_local_time
def test_both_passes_of_a_repeated_hour_come_back_in_utc(settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, CHICAGO.key
    first = datetime(2027, 11, 7, 1, 30, tzinfo=CHICAGO).astimezone(UTC)
    second = first + timedelta(hours=1)
    Job.objects.enqueue("echo", run_at=first)
    Job.objects.enqueue_many("echo", [{}] * 2, run_at=second)

    stored = [job.run_at.isoformat() for job in Job.objects.order_by("id")]

    assert stored == [first.isoformat(), second.isoformat(), second.isoformat()]
    assert Job.objects.filter(run_at=second).count() == 2
    assert Job.objects.aggregate(last=Max("run_at")) == {"last": second}


def test_a_unique_key_finds_only_its_own_job():
    jobs = [Job.objects.enqueue("echo", unique_key=key) for key in LOOKALIKES]

    assert [Job.objects.get(unique_key=key) for key in LOOKALIKES] == jobs


@pytest.mark.parametrize("field", ["name", "unique_key"])
@pytest.mark.parametrize(
    ("lookup", "typed"),
    [("iexact", "aB_c"), ("icontains", "B_"), ("istartswith", "aB_"), ("iendswith", "B_c")],
)
def test_lookups_that_ignore_case_do_so(field, lookup, typed):
    wanted, _ = (Job.objects.enqueue(text, unique_key=text) for text in ("Ab_C", "AbxC"))

    assert Job.objects.get(**{f"{field}__{lookup}": typed}) == wanted


@pytest.mark.parametrize("lookalike", ["report ", "Report", "réport"])
def test_a_name_finds_only_its_own_schedule(lookalike):
    JobSchedule.objects.upsert("report", job_name="echo", cron="@daily")

    assert JobSchedule.objects.remove(lookalike) is False


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_the_first_and_last_accepted_times_can_be_read_in_any_zone(settings, zone):
    settings.USE_TZ, settings.TIME_ZONE = False, zone
    times = [datetime(1, 1, 3, tzinfo=UTC), datetime(9999, 12, 29, 23, 59, 59, tzinfo=UTC)]
    for run_at in times:
        Job.objects.enqueue("echo", run_at=run_at)

    assert [job.run_at for job in Job.objects.order_by("id")] == times
