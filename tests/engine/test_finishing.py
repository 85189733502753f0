"""Claims, retries, dead letters and cancelling, at the level of the tables."""

import random
from datetime import timedelta

import pytest
from django.utils import timezone

from django_cron_jobs import JobConflict, job
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.engine.jobs import finish as finishing
from django_cron_jobs.engine.jobs.replay import replay
from django_cron_jobs.engine.workers import for_this_process, renew_lease
from django_cron_jobs.handlers import registry
from django_cron_jobs.handlers.attempts import Failure, Report
from django_cron_jobs.models import DeadLetter, HourlyTally, Job, JobAttempt, Worker
from django_cron_jobs.states import Outcome
from django_cron_jobs.testing import drain, tick

pytestmark = pytest.mark.django_db

IN_A_DAY = timezone.now() + timedelta(days=1)


def fresh(stale):
    return Job.objects.get(pk=stale.pk)


def test_a_job_that_was_due_before_it_existed_gets_the_whole_grace_for_a_handler():
    now = timezone.now()
    Job.objects.enqueue("nobody_has_it", run_at=now - timedelta(days=1))

    assert tick(now + timedelta(seconds=890)).failed == 0
    assert tick(now + timedelta(seconds=910)).failed == 1


def test_a_backlog_outlasts_a_restart_of_the_only_worker_that_has_its_handler(time_machine):
    Job.objects.enqueue("special")
    time_machine.move_to(timezone.now() + timedelta(hours=1))
    specialist = for_this_process(concurrency=1)
    specialist.handlers = {"special": 3}
    renew_lease(specialist, timezone.now())
    Worker.objects.update(state="stopped", expires_at=timezone.now())

    assert tick(timezone.now() + timedelta(seconds=890)).failed == 0
    assert tick(timezone.now() + timedelta(seconds=910)).failed == 1


def dead_letter(**options):
    enqueued = Job.objects.enqueue("give_up", **options)
    drain()
    return fresh(enqueued)


def report(claim, outcome=Outcome.COMPLETED, **details):
    return Report(claim, timezone.now(), outcome, timezone.now(), **details)


def waits_between_attempts(retrying):
    waits = []
    while tick(fresh(retrying).run_at).retried:
        waits.append((fresh(retrying).run_at - retrying.history.last().finished_at).total_seconds())
    return waits


class TestRetries:
    def test_the_delay_doubles_up_to_the_cap_with_a_little_jitter(self, settings):
        settings.CRON_JOBS = {"MAX_RETRY_DELAY": 50}
        failing = Job.objects.enqueue("fail", max_attempts=6)

        waits = waits_between_attempts(failing)

        for wait, least in zip(waits, [10, 20, 40, 50, 50], strict=True):
            assert least <= wait <= least * 1.1
        assert waits[-1] != waits[-2]
        assert (fresh(failing).status, fresh(failing).attempts) == ("failed", 6)

    def test_a_retryable_error_chooses_its_delay_and_still_counts(self):
        limited = Job.objects.enqueue("come_back", {"delay": 7200})
        assert waits_between_attempts(limited) == [7200, 7200]
        assert fresh(limited).status == "failed"

    def test_a_retryable_error_with_a_bad_delay_gets_the_usual_backoff(self):
        limited = Job.objects.enqueue("come_back", {"delay": "soon"}, max_attempts=2)
        [wait] = waits_between_attempts(limited)
        assert 10 <= wait <= 11

    def test_a_permanent_error_fails_at_once(self):
        letter = dead_letter()
        assert (letter.status, letter.attempts) == ("failed", 1)
        assert letter.last_error.endswith("PermanentError: no such customer")
        assert letter.error_place.startswith("sandbox/jobs.py:")

    def test_a_success_clears_the_last_error_and_keeps_the_attempts(self):
        flaky = Job.objects.enqueue("fail", {"times": 1}, retry_delay=0)

        drain()

        assert (fresh(flaky).status, fresh(flaky).last_error) == ("completed", "")
        assert "ValueError: boom" in flaky.history.first().error
        assert list(HourlyTally.objects.values_list("completed", "retried", "failed")) in (
            [(1, 1, 0)],
            [(0, 1, 0), (1, 0, 0)],
        )


class TestClaims:
    def test_limits_follow_the_handlers_code_unless_given(self):
        Job.objects.enqueue("slow")
        Job.objects.enqueue("slow", timeout=5)
        job("slow", timeout=900)(lambda: None)

        assert [claim.options.timeout for claim in claiming.claim("w", 2)] == [900, 5]

    def test_claims_come_in_order_across_any_mix_of_queues(self):
        chance = random.Random(3)
        for _ in range(80):
            queue = chance.choice(["a", "B", "b", "c", "c", "c", "d"])
            Job.objects.enqueue("echo", queue=queue, priority=chance.randint(-2, 2))
        expected = list(Job.objects.order_by("-priority", "run_at", "id"))

        claimed = []
        while claims := claiming.claim("w", chance.randint(1, 9)):
            claimed += [claim.job_id for claim in claims]

        assert claimed == [each.pk for each in expected]

    def test_a_report_under_a_stale_token_changes_nothing(self):
        contested = Job.objects.enqueue("echo")
        [stale] = claiming.claim("w", 1)
        finishing.finish([report(stale, Outcome.LOST, failure=Failure("WorkerLost", ""))])
        [current] = claiming.claim("w", 1)

        verdicts = finishing.finish([report(stale, result="late"), report(current, result="new")])

        assert [verdict.report.claim for verdict in verdicts] == [current]
        assert fresh(contested).result == "new"
        assert [attempt.outcome for attempt in contested.history.all()] == ["lost", "completed"]

    def test_a_report_sent_twice_is_written_once(self):
        Job.objects.enqueue("echo")
        [claim] = claiming.claim("w", 1)

        assert [len(finishing.finish([report(claim)])) for _ in range(2)] == [1, 0]
        assert JobAttempt.objects.count() == 1

    def test_one_batch_gives_each_job_its_own_ending(self):
        Job.objects.enqueue_many("echo", [{}] * 5)
        claims = claiming.claim("w", 5)
        boom = Failure("Boom", "100% 'bad' \0 🙂")

        finishing.finish(
            [
                report(claims[0], result=1),
                report(claims[1], result=True),
                report(claims[2]),
                report(claims[3], Outcome.FAILED, failure=boom),
                Report(claims[4], timezone.now()),
            ]
        )

        rows = Job.objects.order_by("id").values_list("status", "attempts", "result", "last_error")
        assert repr(list(rows)) == repr(
            [
                ("completed", 1, 1, ""),
                ("completed", 1, True, ""),
                ("completed", 1, None, ""),
                ("scheduled", 1, None, "Boom: 100% 'bad' \\x00 🙂"),
                ("pending", 0, None, ""),
            ]
        )


class TestDeadLetters:
    def test_replay_keeps_the_id_and_the_attempts_and_grants_a_fresh_budget(self):
        failing = Job.objects.enqueue("fail", max_attempts=2, retry_delay=0)
        drain()

        assert DeadLetter.objects.get().replay() is True
        assert not DeadLetter.objects.exists()
        drain()

        assert [attempt.number for attempt in failing.history.all()] == [1, 2, 3, 4]
        assert DeadLetter.objects.get().pk == failing.pk

    def test_resolving_takes_a_letter_out_of_the_queue_once(self):
        letter = dead_letter()

        assert [letter.resolve(), letter.resolve()] == [True, False]
        assert (letter.status, bool(letter.resolved_at)) == ("failed", True)
        assert not Job.objects.unresolved().exists()

    def test_only_ended_jobs_are_replayed_or_resolved(self):
        Job.objects.enqueue("echo")
        drain()
        Job.objects.enqueue("echo")
        assert (Job.objects.all().replay(), Job.objects.all().resolve()) == (0, 0)

    def test_a_blocked_replay_names_the_holder_and_the_rest_go_on(self):
        blocked, free = dead_letter(unique_key="k"), dead_letter()
        holder = Job.objects.enqueue("give_up", unique_key="k")

        with pytest.raises(JobConflict) as conflict:
            DeadLetter.objects.all().replay()

        assert conflict.value.job == holder
        assert (fresh(blocked).status, fresh(free).status) == ("failed", "pending")

    def test_of_letters_that_share_a_key_the_newest_is_replayed(self):
        older, newer = dead_letter(unique_key="k"), dead_letter(unique_key="k")
        count, refused = replay(DeadLetter.objects.all())
        assert (count, {pk: error.job for pk, error in refused.items()}) == (1, {older.pk: newer})

    def test_a_job_with_no_handler_waits_and_then_is_a_dead_letter(self, caplog):
        stranger = Job.objects.enqueue("os.system", {"command": "true"})

        assert tick(stranger.run_at + timedelta(seconds=890)).failed == 0
        assert "No worker has a handler for os.system" in caplog.text
        assert tick(stranger.run_at + timedelta(seconds=901)).failed == 1

        assert "os.system" not in registry.handlers
        assert (fresh(stranger).attempts, stranger.history.count()) == (0, 0)
        assert "no worker has a handler" in fresh(stranger).last_error


class TestCancel:
    def test_waiting_jobs_are_cancelled_at_once_and_free_their_key(self):
        Job.objects.enqueue("echo", unique_key="k")
        Job.objects.enqueue("echo", delay=60)

        assert Job.objects.all().cancel() == 2

        assert Job.objects.filter(status="cancelled").exclude(finished_at=None).count() == 2
        assert Job.objects.enqueue("echo", unique_key="k").created

    @pytest.mark.parametrize(
        ("outcome", "status"), [(Outcome.FAILED, "cancelled"), (Outcome.COMPLETED, "completed")]
    )
    def test_a_running_job_ends_when_its_worker_reports(self, outcome, status):
        running = Job.objects.enqueue("echo")
        [claim] = claiming.claim("w", 1)

        assert running.cancel() is True
        assert (running.status, running.finished_at) == ("processing", None)

        finishing.finish([report(claim, outcome)])
        assert fresh(running).status == status

    @pytest.mark.parametrize("cancel_comes_first", [True, False])
    @pytest.mark.parametrize(
        ("outcome", "details", "counted"),
        [
            (Outcome.INTERRUPTED, {}, 0),
            (Outcome.INTERRUPTED, {"resume_at": IN_A_DAY}, 0),
            (Outcome.SNOOZED, {"resume_at": IN_A_DAY}, 0),
            (Outcome.FAILED, {"was_refused": True}, 0),
            (Outcome.FAILED, {}, 1),
            (Outcome.TIMEOUT, {}, 1),
            (Outcome.LOST, {}, 1),
        ],
    )
    def test_a_cancel_does_not_change_whether_an_attempt_counts(
        self, outcome, details, counted, cancel_comes_first
    ):
        running = Job.objects.enqueue("echo")
        [claim] = claiming.claim("w", 1)

        if cancel_comes_first:
            running.cancel()
        finishing.finish([report(claim, outcome, **details)])
        running.cancel()

        assert (fresh(running).status, fresh(running).attempts) == ("cancelled", counted)
        assert running.history.get().outcome == outcome
        running.replay()
        assert drain().completed == 1

    def test_a_finished_job_is_left_alone_and_a_cancelled_one_can_be_replayed(self):
        assert dead_letter().cancel() is False

        cancelled = Job.objects.enqueue("fail", {"times": 1}, retry_delay=0)
        cancelled.cancel()
        cancelled.replay()

        assert drain().completed == 1
