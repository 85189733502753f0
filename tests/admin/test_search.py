from datetime import UTC, datetime
from urllib.parse import quote

import pytest

from django_cron_jobs.admin.jobs import search
from django_cron_jobs.models import Job

from .support import ROOT, dead_letters, schedule

PAYLOADS = {
    "number": {"customer_id": 4711},
    "text": {"order": {"customer_id": "4711"}},
    "in words": {"subject": "Order #4711."},
    "fraction": {"amount": 4711.05, "rate": 0.4711},
    "longer": {"customer_id": 47110},
    "other key": {"invoice_ids": [1, 4711]},
    "secret": {"password": "4711", "args": ["--token", "4711"], "url": "ftp://a:4711@example.com"},
    "name": {
        "city": "São Paulo",
        "note": '100% "sure"',
        "to": "ada@example.com",
        "who": "Петрова, 東京都",
    },
}


def test_a_job_is_found_by_a_value_in_its_payload(operator):
    names = {Job.objects.enqueue("echo", payload).pk: name for name, payload in PAYLOADS.items()}
    expected = {
        "4711": {"number", "text", "other key", "in words"},
        "customer_id=4711": {"number", "text"},
        " Customer_ID = 4711 ": {"number", "text"},
        '"customer_id": "4711"': {"number", "text"},
        "order.customer_id=4711": {"text"},
        "id=4711": set(),
        "password=4711": set(),
        "*" * 20: set(),
        "SÃO PAULO": {"name"},
        "100%": {"name"},
        "ada@example.com": {"name"},
        # As people copy them from the Payload box, or remember a part.
        '  "customer_id": 4711,': {"number", "text"},
        '{"customer_id": 4711}': {"number", "text"},
        '{ "order": { "customer_id": "4711" } }': {"number", "text"},
        "{\u201ccustomer_id\u201d: 4711}": {"number", "text"},
        '"invoice_ids": [1, 4711]': {"other key"},
        '"note": "100% \\"sure\\"",': {"name"},
        "echo 47110": {"longer"},
        "fail 47110": set(),
        "ada@exam": {"name"},
        "to=ada": {"name"},
        "paul": {"name"},
        "петров": {"name"},
        "東京": {"name"},
        "{}": set(),
    }

    for typed, matches in expected.items():
        listed = operator.open(f"job/?q={quote(typed)}").listed
        assert {names[job.pk] for job in listed} == matches, typed


def test_an_address_is_on_the_first_page_among_many_that_are_like_it(operator, monkeypatch):
    monkeypatch.setattr(search, "SECONDS", 0)  # So that only one batch of candidates is read.
    oldest, *_ = Job.objects.enqueue_many("echo", [{"to": f"u{n}@example.com"} for n in range(300)])

    for typed in "u0@example.com", f"{oldest}":
        assert operator.open(f"job/?q={quote(typed)}").listed == [oldest]


@pytest.mark.parametrize(
    "typed", ["90m", "90 minutes", "1h30m", "every 1.5 hours", "\u201cab\u201d"]
)
def test_a_schedule_is_found_by_any_spelling_of_its_interval(operator, typed):
    wanted, _ = schedule("ab", cron="every 90 minutes"), schedule("b", cron="every 30 minutes")

    assert operator.open(f"jobschedule/?q={quote(typed)}").listed == [wanted]


def test_each_hit_says_why(operator):
    [failed] = dead_letters()
    Job.objects.enqueue("echo", {"<b>": {"id": failed.pk}})

    page = operator.open(f"job/?q={failed.pk}")

    assert "Its number" in page.text
    assert f"<b>.id = {failed.pk}" in page.text
    assert "Its last error" in operator.open("deadletter/?q=boom").text


def test_a_search_that_runs_out_of_time_offers_the_rest_and_acts_on_what_it_showed(
    operator, monkeypatch
):
    monkeypatch.setattr(search, "SECONDS", 0)
    monkeypatch.setattr(search, "PAYLOAD_BATCH_SIZE", 2)
    jobs = Job.objects.enqueue_many("echo", [{"customer": "acme"}] * 5)

    page = operator.open("job/?q=acme")
    assert page.listed == [jobs[4], jobs[3]]
    assert operator.open(f"job/{page.link_to('id__lte')}").listed == [jobs[2], jobs[1]]

    page.apply("cancel", jobs[4], select_across=1)
    assert set(Job.objects.filter(status="cancelled")) == set(jobs[3:])


@pytest.mark.parametrize("path", ["job", "deadletter"])
def test_a_day_is_the_operators_own(operator, path):
    hours = [5, 6, 23]  # Midnight in Chicago is 06:00 UTC.
    jobs = [dead_letters(run_at=datetime(2026, 1, 15, hour, tzinfo=UTC))[0] for hour in hours]

    assert set(operator.open(f"{path}/?day=2026-01-15").listed) == set(jobs[1:])
    assert operator.open(f"{path}/?day=2026-01-14&q=boom").listed == jobs[:1]


def test_a_resolved_jobs_number_says_where_it_is(operator):
    [job] = dead_letters()
    job.resolve()

    page = operator.open(f"deadletter/?q={job.pk}")

    assert f"{job} is not in this list: Failed, resolved" in page.text


def test_a_schedule_is_found_by_its_zone_or_its_cron(operator):
    tokyo, hourly = schedule("a", timezone="Asia/Tokyo"), schedule("b", cron="3 * * * *")

    assert operator.open("jobschedule/?q=tokyo").listed == [tokyo]
    assert operator.open("jobschedule/?q=3+*+*+*+*").listed == [hourly]


@pytest.mark.parametrize("lookup", ["payload__icontains", "declared__icontains"])
def test_no_filter_gives_a_schedules_secret_away(operator, lookup):
    schedule(payload={"password": "hunter2"})

    assert operator.client.get(f"{ROOT}jobschedule/?{lookup}=hunt").status_code == 400
