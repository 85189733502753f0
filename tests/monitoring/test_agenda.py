import io
import json
import re

import pytest
from django.core.management import CommandError, call_command

from django_cron_jobs.models import JobSchedule, ScheduleStats
from django_cron_jobs.monitoring import agenda_columns
from django_cron_jobs.monitoring.agenda_columns import Plan
from tests.schedules import at, upsert

PAGE = "/admin/django_cron_jobs/jobschedule/upcoming/"


@pytest.fixture(autouse=True)
def _utc(settings):
    settings.TIME_ZONE = "UTC"


@pytest.fixture
def night(clock):
    """Three schedules that meet at 03:00, one at noon, and two that do not fire."""
    for name, cron, usual in [
        ("backup", "30 2 * * *", 3600),
        ("import", "0 3 * * *", 60),
        ("index", "0,30 3 * * *", 2400),
        ("lunch", "0 12 * * *", None),
    ]:
        ScheduleStats.objects.create(schedule=upsert(name, cron=cron), usual_duration=usual)
    upsert("paused", enabled=False)
    JobSchedule.objects.filter(pk=upsert("lacking").pk).update(calendar="gone")


def jobs(*arguments):
    out, notes = io.StringIO(), io.StringIO()
    call_command("jobs", *arguments, stdout=out, stderr=notes)
    return out.getvalue(), notes.getvalue()


def test_the_command_lists_the_next_day_in_order_and_says_what_it_left_out(night):
    listed, notes = jobs("upcoming", "--json", "--limit", "4")
    assert json.loads(listed) == [
        {"schedule": "lunch", "at": "2027-01-13T12:00:00Z"},
        {"schedule": "backup", "at": "2027-01-14T02:30:00Z"},
        {"schedule": "import", "at": "2027-01-14T03:00:00Z"},
        {"schedule": "index", "at": "2027-01-14T03:00:00Z"},
    ]
    assert "The rest begin at Thu 2027-01-14 03:30:00 UTC" in notes
    assert "calendar: lacking" in notes


@pytest.mark.parametrize("end", ["03:15", "3:15am", "135m", "2027-01-14 03:15"])
def test_an_end_counts_from_the_start(end, night, clock):
    clock.move_to(at("02:00"), tick=False)
    listed, _ = jobs("upcoming", "--from", "01:00", "--to", end)
    assert re.findall(r"01-14 .* (\w+)$", listed, re.MULTILINE) == ["backup", "import", "index"]


def test_the_command_refuses_a_span_that_runs_backwards(clock):
    with pytest.raises(CommandError, match="before the start"):
        jobs("upcoming", "--from", "2027-02-01", "--to", "2027-01-20")


def test_next_previews_a_calendar(clock):
    listed, _ = jobs("next", "0 18 L * *", "--calendar=de-by", "--on-day-off=previous", "--count=1")
    assert listed == "Fri 2027-01-29 18:00:00 UTC\n"


@pytest.mark.parametrize("limit", [1, 2, 50])
def test_the_api_pages_through_schedules_that_fire_together(limit, night, admin_client):
    upsert("join", cron="0 3 * * *")
    url, names = f"/cron/upcoming/?from=2027-01-14T04:00:00+01:00&to=1h&limit={limit}", []
    while url:
        page = admin_client.get(url).json()
        url, names = page["next"], names + [each["schedule"] for each in page["results"]]
    assert names == ["import", "index", "join", "index"]
    assert page["left_out"] == ["lacking"]


def test_the_page_shows_a_pile_up_and_a_run_that_overlaps_its_next(night, admin_client):
    response = admin_client.get(PAGE, {"from": "01:00", "to": "04:00"})
    rows = response.context["rows"]

    assert [(row["name"], row["words"], bool(row["overlaps"])) for row in rows] == [
        ("backup", "Thu 02:30", False),
        ("import", "Thu 03:00", False),
        ("index", "Thu 03:00, Thu 03:30", True),
    ]
    assert rows[0]["runs"] == "M5000 20H8333V80H5000z"
    assert "Busiest at Thu 03:00, with 3" in response.text
    assert "1 schedule is left out, because it is invalid" in response.text


def test_the_busiest_time_does_not_depend_on_when_the_page_is_loaded(night, clock, admin_client):
    for microsecond in range(100_000, 1_000_000, 100_000):
        clock.move_to(at("08:09").replace(microsecond=microsecond), tick=False)
        assert admin_client.get(PAGE, {"q": "lunch"}).context["load"]["at"] == "Wed 12:00"


@pytest.mark.parametrize("span", ["1h", "24h", "7d"])
def test_a_schedule_that_fires_each_second_is_one_band(span, clock, admin_client):
    upsert(cron="* * * * * *")
    context = admin_client.get(PAGE, {"to": span}).context
    [row] = context["rows"]
    assert (row["runs"], row["words"]) == (
        "M0 20H10000V80H0z",
        "From Wed 08:00, as often as every 1 s",
    )
    assert set(context["plan"].load) == {1}


def test_the_columns_agree_with_each_schedules_own_times(clock):
    moved = {"cron": "0 9 * * SAT", "calendar": "weekdays", "on_day_off": "next"}
    for number in range(8):
        upsert(f"jittered-{number}", cron="0 */4 * * *", jitter=4 * 3600)
    upsert("moved", **moved), upsert("resumes")
    JobSchedule.objects.set_enabled("resumes", False, until=at("10:00", 16))
    start, end = at("09:00", 14), at("10:00", 18)

    plan = Plan(JobSchedule.objects.all(), start, end)
    drawn = {
        row.name: [each.second for each in plan.within_span(row.times, row.offset)]
        for row in plan.rows
    }
    assert drawn == {
        each.name: pytest.approx([(at - start).total_seconds() for at in each.times(start, end)])
        for each in JobSchedule.objects.all()
    }


def test_the_page_says_what_it_left_out_and_a_search_finds_that(clock, admin_client, monkeypatch):
    monkeypatch.setattr(agenda_columns, "MOST_WORK", 20)
    shared = [{"name": f"shared-{n}", "cron": "0 3 * * *"} for n in range(60)]
    own = [{"name": f"<own-{n}>", "cron": f"{n} 4 * * *"} for n in range(5)]
    JobSchedule.objects.upsert_many(each | {"job_name": "echo"} for each in shared + own)

    text = admin_client.get(PAGE, {"p": 2}).text
    assert "4 schedules are left out, to keep this page quick" in text
    assert "Schedules 51 to 61 of 61" in text
    assert "&lt;own-4&gt;" in admin_client.get(PAGE, {"q": "own-4"}).text


@pytest.mark.parametrize(
    ("query", "words"), [({"from": "soon"}, "is not like"), ({"to": "90d"}, "at most 42 days")]
)
def test_the_page_explains_a_bad_span(query, words, admin_client):
    assert words in admin_client.get(PAGE, query).text


def test_the_page_takes_the_right_to_view_schedules(client, staff):
    for codename, status in ("view_job", 403), ("view_jobschedule", 200):
        client.force_login(staff(codename))
        assert client.get(PAGE).status_code == status
