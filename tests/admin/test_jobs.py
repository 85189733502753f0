import pytest

from django_cron_jobs import testing
from django_cron_jobs.admin.jobs import changelist, search
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.monitoring import stats
from django_cron_jobs.util.masking import mask

from .support import ROOT, dead_letters, fresh, live_worker, schedule

STARS = "*" * 20


def test_the_timeline_tells_each_attempt(operator):
    job = Job.objects.enqueue("fail", {"times": 1}, retry_delay=0)
    testing.drain()

    text = operator.look_at(job).text

    first, second = text.index("Attempt 1 Failed"), text.index("Attempt 2 Completed")
    assert first < text.index("Traceback (most recent call last)") < second
    assert text.count(fresh(job).history.first().worker) >= 1
    assert all(text.count(f" {word} ") == 2 for word in ("Due", "Started", "Took"))


def test_the_output_is_shown(operator):
    job = Job.objects.enqueue("chatter")
    testing.drain()

    assert "Output printed 0" in operator.look_at(job).text


def test_an_attempt_shows_while_it_runs(operator):
    worker = live_worker()
    running, claimed = Job.objects.enqueue("echo"), Job.objects.enqueue("echo")
    claiming.claim(worker.name, 1, prefetch=1)

    assert "Attempt 1 Processing" in operator.look_at(running).text
    assert f"Waiting for a free slot in {worker}" in operator.look_at(claimed).text
    assert "Cancelling" in operator.look_at(running).press("Cancel").text


def test_secrets_are_masked_in_the_payload_and_the_result(operator):
    job = Job.objects.enqueue("echo", {"user": "grace", "nested": [{"API_Key": "hunter2"}]})
    testing.drain()

    page = operator.look_at(job)

    assert "hunter2" not in page.html
    assert page.text.count(f'"API_Key": "{STARS}"') == page.text.count('"user": "grace"') == 2
    assert operator.open("job/?q=hunter2").listed == []
    assert operator.client.get(f"{ROOT}job/?payload__icontains=hunter").status_code == 400


def test_masking_leaves_the_original_alone():
    payload = {"rows": [{"password": {"old": 1}, "id": 7}]}

    assert mask(payload) == {"rows": [{"password": STARS, "id": 7}]}
    assert payload == {"rows": [{"password": {"old": 1}, "id": 7}]}


def test_cancel_and_replay_land_in_the_timeline(operator):
    job = Job.objects.enqueue("echo")
    page = operator.look_at(job)
    assert not page.offers("Replay")

    page = page.press("Cancel")
    assert fresh(job).status == "cancelled"
    page = page.press("Replay")

    assert fresh(job).status == "pending"
    assert page.text.index("ada Cancelled.") < page.text.index("ada Replayed.")


def test_a_double_click_replays_once_even_if_the_job_has_failed_again(operator):
    job = Job.objects.enqueue("give_up")
    testing.drain()
    page = operator.look_at(job)

    page.press("Replay")
    testing.drain()
    page.press("Replay")

    assert (fresh(job).status, fresh(job).attempts) == ("failed", 2)


def test_a_selection_is_cancelled_except_for_what_has_finished(operator):
    [failed], waiting = dead_letters(), Job.objects.enqueue("echo")

    page = operator.open("job/").apply("cancel", failed, waiting)

    assert f"Cancelled 1 job: {waiting}." in page.text
    assert [fresh(failed).status, fresh(waiting).status] == ["failed", "cancelled"]


def test_state_cannot_be_edited_by_hand(operator, admin_client):
    [job] = dead_letters()

    for path in f"job/{job.pk}/change/", f"deadletter/{job.pk}/change/", f"job/{job.pk}/delete/":
        assert admin_client.post(ROOT + path, {"status": "completed"}).status_code == 403
    assert admin_client.get(f"{ROOT}job/add/").status_code == 403


@pytest.fixture
def jobs(db):
    row = schedule()
    return [
        *dead_letters(2, name="Old", queue="slow", unique_key="order-7"),
        *dead_letters(3, status="completed", last_error="", schedule=row),
        *(Job.objects.enqueue("echo") for _ in range(4)),
    ]


def through_every_stretch(operator, query):
    page = operator.open(f"job/?{query}")
    found = page.listed
    while older := page.response.context["cl"].older_url:
        page = operator.open(f"job/{older}")
        found += page.listed
    return sorted(job.pk for job in found)


@pytest.mark.parametrize("window", [3, 100])
def test_filters_and_search_find_every_match_once(operator, jobs, monkeypatch, window):
    monkeypatch.setattr(changelist, "WINDOW", window)
    monkeypatch.setattr(search, "WINDOW", window)
    monkeypatch.setattr(search, "SECONDS", 0)
    scheduled = f"schedule={JobSchedule.objects.get().pk}"
    expected = {
        "status=failed": jobs[:2],
        "name=Old": jobs[:2],
        "name=old": [],
        "queue=default": jobs[2:],
        "status=pending&queue=default": jobs[5:],
        "status=pending&name=echo": jobs[5:],
        scheduled: jobs[2:5],
        f"{scheduled}&status=failed": [],
        "q=BOOM": jobs[:2],
        "q=order-7&status=failed": jobs[:2],
        f"q=%23{jobs[0].pk}": jobs[:1],
        "o=4": jobs,
    }

    for query, matches in expected.items():
        assert through_every_stretch(operator, query) == [job.pk for job in matches], query


def test_a_search_says_when_it_has_not_looked_everywhere(operator, jobs, monkeypatch):
    assert "Look at older jobs" not in operator.open("job/?q=boom").text
    monkeypatch.setattr(search, "WINDOW", 3)
    monkeypatch.setattr(search, "SECONDS", 0)

    assert "Look at older jobs" in operator.open("job/?q=boom").text
    assert "Look at older jobs" not in operator.open("job/?name=echo").text


def test_a_count_that_stopped_early_says_so(operator, jobs, monkeypatch):
    monkeypatch.setattr(stats, "MOST_COUNTED", 60)
    Job.objects.enqueue_many("echo", [{}] * 60)

    page = operator.open("job/?name=echo")
    assert "Select all 60+ jobs" in page.text
    newest_first = list(Job.objects.order_by("-id")[:60])
    assert page.listed + operator.open("job/?name=echo&p=2").listed == newest_first

    assert "Cancelled 64 jobs: echo." in page.apply("cancel", jobs[-1], select_across=1).text


def test_nonsense_in_the_address_is_not_an_error(operator, jobs):
    queries = ["schedule=x", "id__lte=x", "name=%00", "q=%00", "status=x", "p=99", "o=99"]
    for query in [*queries, "q=" + "9" * 30, "id__lte=" + "9" * 30, "error_type=%00"]:
        for model in "job", "deadletter":
            assert operator.client.get(f"{ROOT}{model}/?{query}").status_code in (200, 302, 400)
