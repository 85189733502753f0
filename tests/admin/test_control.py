"""Pausing a queue, moving a job, and being told why one waits."""

from django.contrib.admin.models import LogEntry

from django_cron_jobs import Limit, job, queues
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.models import Job, QueuePause
from tests.schedules import at

from .support import ROOT, fresh, live_worker


def test_a_queue_is_paused_and_resumed_from_the_dashboard(clock, operator):
    live_worker()
    waiting = Job.objects.enqueue("echo", queue="<mail>")
    form = operator.open(operator.open().link_to("pause-queue"))

    refused = form.press("Pause", queue="queue:<mail>", until="2027-01-13 01:00")
    assert "is in the past" in refused.text
    dashboard = refused.press("Pause", queue="queue:<mail>", until="2 hours")

    words = "The queue <mail> is paused until Wed 2027-01-13 04:00:00 CST (in 2 h)."
    assert words in dashboard.text
    assert "All is well" not in dashboard.text
    assert f"It is held. {words}" in operator.look_at(waiting).text
    assert "Resumed the queue “<mail>”." in dashboard.press("Resume: queue <mail>").text
    assert "has ended already" in dashboard.press("Resume: queue <mail>").text
    assert not QueuePause.objects.in_force()
    assert [each.change_message for each in LogEntry.objects.order_by("id")] == [
        "Paused.",
        "Resumed.",
    ]


def test_resuming_one_queue_says_that_all_are_still_paused(operator):
    queues.pause("mail")
    operator.open("job/pause-queue/").press("Pause", queue="all")
    page = operator.open().press("Resume: queue mail")
    assert "but every queue is paused" in page.text
    assert "Resumed every queue" in page.press("Resume: every queue").text


def test_resuming_every_queue_leaves_a_queues_own_pause(operator):
    queues.pause("mail")
    queues.pause(all=True)
    assert "that has no pause of its own" in operator.open().press("Resume: every queue").text
    assert [each.queue for each in QueuePause.objects.in_force()] == ["mail"]


def test_pausing_needs_its_own_permission(operator_with):
    queues.pause("mail")
    watcher = operator_with("view_job", "change_job")
    dashboard = watcher.open()
    assert "The queue mail is paused." in dashboard.text
    assert not dashboard.offers("Resume: queue mail")
    token = {"csrfmiddlewaretoken": watcher.client.cookies["csrftoken"].value}
    for route in "pause-queue", f"resume-queue/{QueuePause.objects.get().pk}":
        assert watcher.client.post(f"{ROOT}job/{route}/", token).status_code == 403
    assert operator_with("view_job", "pause_queue").open().offers("Resume: queue mail")


def test_a_limit_shows_its_use_and_each_job_its_key(clock, operator):
    limit = Limit("gateway", running=3, rate="1/m", per="account")
    charge = job("charge", limit=limit)(lambda account=None: None)
    live_worker()
    _, held, _, keyless = charge.enqueue_many([{"account": "<b>"}] * 2 + [{}] * 2)
    claiming.claim("w", 4)

    assert (
        "It is held by the limit gateway: 3 at once and 1/m for each account. "
        "Its key is account=<b>. "
        "The next start is allowed in 1 min."
    ) in operator.look_at(held).text
    assert "It has no such key" in operator.look_at(keyless).text
    dashboard = operator.open().text
    assert f"account=<b>: full, next is {held}, in 1 min" in dashboard
    assert f"next is {keyless}, in 1 min 2 over all keys 2 over all keys 2" in dashboard


def test_a_job_that_is_not_yet_due_can_be_run_now(clock, operator):
    waiting = Job.objects.enqueue("echo", delay=3600)
    page = operator.look_at(waiting).press("Run now")
    assert f"Moved 1 job to now: {waiting}." in page.text
    assert (fresh(waiting).status, fresh(waiting).run_at) == ("pending", at("08:00"))
    assert not page.offers("Run now")
