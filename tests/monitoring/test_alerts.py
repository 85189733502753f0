import email
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import django
import pytest
from aiosmtpd.controller import Controller
from django.core import mail
from django.core.mail.backends import locmem
from django.db import connections

from django_cron_jobs import health, signals
from django_cron_jobs.engine.workers import renew_lease
from django_cron_jobs.models import Alert, Job, JobSchedule, Worker
from django_cron_jobs.monitoring.alerts import Alerts
from django_cron_jobs.util import clock
from tests import rows
from tests.fleet import DEADLINE, wait_for_status, wait_until
from tests.sandbox import ledger
from tests.worker.support import SHORT_LEASE, keep_beating, started

# Real transactions, because mail leaves on a thread of its own.
pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.usefixtures("admins")]

DAY = 86_400
GATHERING = 31


def review(after=0, **options):
    """Have one worker check the alert rules. Returns the mails that it sent."""
    mail.outbox.clear()
    alerts = Alerts("worker-1")
    alerts.review(rows.ago(-after), **options)
    alerts.wait_for_mail(DEADLINE)
    return list(mail.outbox)


def late_schedule(name="late"):
    rows.overdue_schedule(name, by=2 * DAY)


def stalled_worker():
    rows.worker(stall="recording")


def lost_worker():
    return rows.worker(silent_for=60, state="lost", name=f"web-{Worker.objects.count()}:7")


@pytest.mark.parametrize(
    ("cause_problem", "kind", "cause", "where"),
    [
        (rows.dead_letter, "dead_letters", "ValueError: boom", "jobs dlq"),
        (rows.broken_schedule, "broken_schedules", "broken: Invalid cron", "jobs list"),
        (late_schedule, "late_schedules", "late: no success for the time due at", "jobs show"),
        (stalled_worker, "stalled_workers", "refuses its results", "jobs health"),
        (lost_worker, "lost_workers", "web-0:7: no heartbeat since", "jobs health"),
    ],
)
def test_a_problem_is_one_signal_one_error_and_one_mail(
    cause_problem, kind, cause, where, caplog, listen
):
    heard = listen(signals.alert_raised)
    assert review() == []
    cause_problem()

    (message,) = review() + review() + review(after=GATHERING)

    (record,) = [record for record in caplog.records if record.levelno == logging.ERROR]
    (signal,) = heard
    assert (record.alert, signal["kind"], signal["reminder"]) == (kind, kind, False)
    assert message.to == ["ops@example.com"]
    for text in message.body, record.getMessage(), signal["message"]:
        assert cause in text
        assert where in text


def test_more_of_the_same_waits_for_the_reminder():
    rows.dead_letter()
    review()
    rows.dead_letter()

    assert review(after=DAY - 600) == []
    (reminder,) = review(after=DAY)
    assert "Reminder: 2 dead letters" in reminder.subject
    assert review(after=DAY + 600) == []


def test_a_job_that_is_new_to_the_dead_letter_queue_alerts_again(listen):
    heard = listen(signals.alert_raised)
    rows.dead_letter("first")
    assert len(review()) == 1

    second = rows.dead_letter("second", error="KeyError: 'BR'")
    assert review() == []
    rows.dead_letter("third")
    rows.dead_letter("first")
    assert review() == []
    (gathered,) = review(after=GATHERING)
    second.resolve()
    assert review(after=60) == []
    rows.dead_letter("second")
    assert len(review(after=90)) == 1

    assert [each["names"] for each in heard] == [["first"], ["second"], ["third"], ["second"]]
    assert {tuple(each["subjects"]) for each in heard} == {("dead letter queue",)}
    assert f"{second}: KeyError: 'BR'" in gathered.body
    assert "third" in gathered.body
    assert "first" not in gathered.body


def test_a_hundred_schedules_that_go_late_within_seconds_are_one_mail(listen):
    heard, names = listen(signals.alert_raised), [f"tenant-{number:02}" for number in range(100)]
    for seconds, some in (0, names[:40]), (5, names[40:]):
        for name in some:
            late_schedule(name)
        assert review(after=seconds) == []

    (message,) = review(after=GATHERING) + review(after=2 * GATHERING)

    assert [sorted(each["names"]) for each in heard] == [names[:40], names[40:]]
    assert "100 schedules are late" in message.subject
    assert "no worker fired it" in message.body
    assert all(name in message.body for name in names)


def test_what_clears_before_its_mail_has_gone_sends_none():
    late_schedule("first")
    assert len(review(is_leaving=True)) == 1
    late_schedule("second")
    review(after=60)

    JobSchedule.objects.remove("second")

    assert review(after=70) + review(after=120) == []


def test_a_worker_that_leaves_sends_the_mail_that_was_gathering():
    late_schedule()

    assert len(review(is_leaving=True)) == 1
    assert review(after=GATHERING) == []


def test_a_rolling_deploy_sends_no_alert(fleet):
    options = {"schedules": [{"name": "every-second", "job_name": "echo", "cron": "* * * * * *"}]}
    job = Job.objects.enqueue("gated")
    old = fleet.start(**options, cron_jobs=SHORT_LEASE)
    started(job)

    old.terminate()
    wait_until(lambda: "draining" in [problem.kind for problem in health.check().problems])
    new = fleet.start(**options, cron_jobs=SHORT_LEASE)
    keep_beating(new, 1)
    ledger.open_gate()

    assert old.finish() == new.stop() == 0
    # A row may note an overdue schedule that has been seen once, but was never announced.
    assert not Alert.objects.exclude(raised_at=None).exists()


def test_an_alert_is_armed_again_once_it_clears(settings):
    settings.CRON_JOBS = {"DLQ_ALERT_THRESHOLD": 1}
    first = rows.dead_letter()
    assert review() == []
    rows.dead_letter()
    assert len(review()) == 1

    first.resolve()
    assert review() == []
    rows.dead_letter()

    assert len(review()) == 1


def test_schedules_that_break_together_share_a_mail_and_a_later_one_has_its_own():
    rows.broken_schedule("first")
    rows.broken_schedule("second")
    (together,) = review()
    JobSchedule.objects.remove("first")
    assert review() == []
    rows.broken_schedule("third")

    (later,) = review(after=GATHERING)

    assert "first" in together.body
    assert "second" in together.body
    assert "third" in later.body
    assert "second" not in later.body


def test_a_dead_worker_that_comes_back_or_is_pruned_clears_its_alert():
    worker = lost_worker()
    review()

    worker.state = "running"
    renew_lease(worker, clock.now())
    assert review(after=DAY) == []
    Worker.objects.update(state="lost")
    assert len(review(after=DAY)) == 1
    Worker.objects.all().delete()
    assert review(after=3 * DAY) == []


def test_a_newline_in_a_name_or_an_error_forges_nothing_in_the_mail():
    rows.dead_letter("a\nBcc: eve@example.com", error="first\n- second")

    (message,) = review()

    assert "eve" not in message.subject
    assert "first\\n- second" in message.body


def test_workers_that_look_at_the_same_instant_send_one_mail():
    rows.dead_letter()
    start = threading.Barrier(6)

    def look(name):
        alerts = Alerts(name)
        start.wait()
        alerts.review(clock.now())
        alerts.wait_for_mail(DEADLINE)
        connections.close_all()

    with ThreadPoolExecutor(6) as workers:
        list(workers.map(look, "abcdef"))

    assert len(mail.outbox) == 1


def test_a_mail_that_fails_is_sent_by_a_later_review_without_a_second_signal(
    monkeypatch, caplog, listen
):
    def refuse(*arguments):
        raise ConnectionRefusedError("nobody listens")

    heard = listen(signals.alert_raised)
    rows.dead_letter()
    with monkeypatch.context() as patch:
        patch.setattr(locmem.EmailBackend, "send_messages", refuse)
        assert review() == []

    assert "nobody listens" in caplog.text
    assert [len(review(after)) for after in (60, 310, 3600)] == [0, 1, 0]
    assert len(heard) == 1


def test_a_quiet_review_takes_six_statements(django_assert_num_queries):
    with django_assert_num_queries(6):
        review()


def mailing_through(port):
    if django.VERSION < (6, 1):
        return {"ADMINS": rows.ADMINS, "EMAIL_HOST": "127.0.0.1", "EMAIL_PORT": port}
    mailer = {
        "BACKEND": "django.core.mail.backends.smtp.EmailBackend",
        "OPTIONS": {"host": "127.0.0.1", "port": port},
    }
    return {"ADMINS": rows.ADMINS, "MAILERS": {"default": mailer}}


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(email.message_from_bytes(envelope.content))
        return "250 OK"


@pytest.fixture
def mailbox():
    mailbox = Mailbox()
    with socket.create_server(("127.0.0.1", 0)) as finder:
        port = finder.getsockname()[1]
    server = Controller(mailbox, hostname="127.0.0.1", port=port, ready_timeout=DEADLINE)
    server.start()
    mailbox.settings = mailing_through(port)
    yield mailbox
    server.stop()


def test_a_hundred_failures_across_three_workers_are_one_mail(fleet, mailbox):
    mail_every_error = {
        "version": 1,
        "handlers": {"mail": {"level": "ERROR", "class": "django.utils.log.AdminEmailHandler"}},
        "root": {"handlers": ["mail"]},
    }
    queues = "a", "b", "c"
    for number in range(100):
        Job.objects.enqueue("fail", max_attempts=1, queue=queues[number % 3])
    workers = [
        fleet.start(f"--queue={queue}", LOGGING=mail_every_error, **mailbox.settings)
        for queue in queues
    ]

    wait_until(lambda: Job.objects.unresolved().count() == 100)
    assert [worker.stop() for worker in workers] == [0, 0, 0]

    assert len(set(Job.objects.values_list("worker", flat=True))) == 3
    (message,) = mailbox
    assert "dead letter" in " ".join(message["Subject"].split())
    assert "ValueError: boom" in message.get_payload()


def test_once_mails_about_its_own_failures_before_it_exits(fleet, mailbox):
    Job.objects.enqueue("give_up")

    fleet.run_once(**mailbox.settings)

    assert len(mailbox) == 1
    assert Alert.objects.get().mail_again_at is None


def test_a_mail_server_that_never_answers_holds_up_neither_jobs_nor_the_exit(fleet):
    rows.dead_letter()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(DEADLINE)
        worker = fleet.start(**mailing_through(silent.getsockname()[1]))
        with silent.accept()[0]:
            wait_for_status(Job.objects.enqueue("echo"), "completed")
            assert worker.stop() == 0

    assert "left for later" in worker.output
    assert Alert.objects.get().mail_again_at is not None


def test_a_worker_that_finds_another_dead_says_so(fleet):
    dead = rows.worker(silent_for=60)

    worker = fleet.start(cron_jobs={"WORKER_TIMEOUT": 1})

    worker.wait_for_output(f"ERROR Alert lost_workers: 1 worker was found dead ({dead.name}")
