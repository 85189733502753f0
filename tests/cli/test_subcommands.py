import json
import os
import signal
import subprocess
import sys
from io import StringIO
from typing import NamedTuple

import pytest
import time_machine
from django.core.management import CommandError, call_command

from django_cron_jobs import Limit, Skip, job, queues, testing
from django_cron_jobs.cli import console
from django_cron_jobs.cli import jobs as jobs_subcommands
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.engine.schedules.catch_up import WaitingTimes
from django_cron_jobs.models import Job, JobSchedule, Worker
from tests import rows
from tests.fleet import ROOT

pytestmark = pytest.mark.django_db


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def jobs(*arguments):
    out, err, status = StringIO(), StringIO(), 0
    try:
        call_command("jobs", *map(str, arguments), stdout=out, stderr=err)
    except CommandError as error:
        status = error.returncode
        err.write(str(error))
    return Outcome(status, out.getvalue(), err.getvalue())


@pytest.fixture
def working_while_waiting(monkeypatch):
    """`trigger --wait` runs the due jobs whenever it would sleep."""
    monkeypatch.setattr(jobs_subcommands, "sleep", lambda seconds: testing.tick())


@time_machine.travel("2027-01-04 12:00Z")
def test_list_is_an_aligned_table_with_times_in_each_schedules_zone():
    rows.schedule("日報", timezone="Asia/Tokyo")
    rows.schedule("paused\x1b", enabled=False)
    rows.broken_schedule()

    assert jobs("list").out.splitlines() == [
        "NAME        CRON        ZONE        STATE     NEXT RUN                     "
        "LAST RESULT  RUNS  FAILED",
        "broken      61 * * * *  UTC         broken    -                            "
        "-            0     0",
        "paused\\x1b  0 3 * * *   UTC         disabled  -                            "
        "-            0     0",
        "日報        0 3 * * *   Asia/Tokyo  enabled   Tue 2027-01-05 03:00:00 JST  "
        "-            0     0",
    ]
    assert [each["name"] for each in jobs("list", "--json").json] == [
        *("broken", "paused\x1b", "日報")
    ]


def test_show_takes_a_schedule_or_a_job_and_masks_secrets():
    rows.schedule(job_name="give_up", payload={"token": "hunter2"})
    job = JobSchedule.objects.trigger("nightly")
    testing.drain()

    schedule, run = jobs("show", " nightly "), jobs("show", f"#{job.pk}")

    assert "1, of which 1 failed" in schedule.out
    assert "PermanentError" in schedule.out
    assert "Attempt 1 on" in run.out
    assert "hunter2" not in schedule.out + run.out
    assert jobs("show", "nightly", "--json").json["recent_runs"][0]["id"] == job.pk
    assert jobs("show", job.pk, "--json").json["history"][0]["outcome"] == "failed"


@pytest.mark.parametrize("subcommand", ["show", "trigger", "enable", "disable"])
def test_a_mistyped_name_gets_a_hint(subcommand):
    rows.schedule("nightly-report")

    status, out, err = jobs(subcommand, "Nightly_report")

    assert (status, out) == (2, "")
    assert "Did you mean 'nightly-report'?" in err


def test_disable_and_enable_switch_a_schedule_unless_it_is_broken():
    rows.schedule()
    rows.broken_schedule()

    assert jobs("disable", "nightly").out == "nightly is disabled.\n"
    assert not JobSchedule.objects.get(name="nightly").enabled
    assert "03:00:00 UTC" in jobs("enable", "nightly").out
    assert JobSchedule.objects.get(name="nightly").enabled
    assert jobs("enable", "broken").status == 3


def test_trigger_warns_that_no_worker_will_come_and_refuses_an_overlap():
    rows.schedule()

    first, second = jobs("trigger", "nightly", "--json"), jobs("trigger", "nightly")

    assert (first.status, first.json["id"]) == (0, Job.objects.get().pk)
    assert "no worker is running" in first.err
    assert (second.status, f"Blocked by job {first.json['id']}" in second.err) == (3, True)


@pytest.mark.usefixtures("working_while_waiting")
def test_wait_follows_the_retries_and_exits_with_the_outcome():
    rows.schedule("recovers", job_name="fail", payload={"times": 1}, retry_delay=0)
    rows.schedule("hopeless", job_name="give_up")

    recovered = jobs("trigger", "recovers", "--wait")
    failed = jobs("trigger", "hopeless", "--wait", "--json")

    assert (recovered.status, recovered.err.count("ValueError: boom")) == (0, 1)
    assert (failed.status, failed.json["status"]) == (1, "failed")
    assert "no such customer" in failed.err


@pytest.mark.usefixtures("working_while_waiting")
def test_wait_takes_a_skip_for_a_success():
    @job("idle")
    def idle():
        raise Skip("No orders")

    ended = jobs("enqueue", "idle", "--wait")
    assert (ended.status, "was skipped: No orders" in ended.err) == (0, True)


def test_wait_gives_up_at_its_timeout_and_leaves_the_job():
    rows.schedule()

    assert jobs("trigger", "nightly", "--timeout=1").status == 2
    assert jobs("trigger", "nightly", "--wait", "--timeout=0").status == 5
    assert Job.objects.get().status == "pending"


@time_machine.travel("2026-10-31 12:00Z")
def test_next_shows_the_times_in_the_zone(django_assert_num_queries):
    arguments = "next", "30 1 * * *", "--timezone", "america/new_york", "--count=2"

    with django_assert_num_queries(0):
        assert jobs(*arguments).out.splitlines() == [
            "Sun 2026-11-01 01:30:00 EDT  Sun 2026-11-01 05:30:00 UTC",
            "Mon 2026-11-02 01:30:00 EST  Mon 2026-11-02 06:30:00 UTC",
        ]
    assert jobs(*arguments, "--json").json["next"][0] == "2026-11-01T01:30:00-04:00"
    assert jobs("next", "0 0 30 2 *").status == 2
    assert jobs("next", "0 0 0 1 1 * 2020").status == 1


def test_dlq_lists_the_newest_unresolved():
    rows.dead_letter(resolved=True)
    rows.dead_letter(age=60, error="older")
    newest = rows.dead_letter(error="two\nlines")

    _, row, _, summary = jobs("dlq", "--limit=1").out.splitlines()

    assert (row.split()[0], row.split()[-1]) == (str(newest.pk), "two\\nlines")
    assert summary.startswith("2 unresolved, of 3")
    assert len(jobs("dlq", "--json").json["results"]) == 2


@pytest.mark.parametrize(("subcommand", "key"), [("replay", "replayed"), ("resolve", "resolved")])
def test_dead_letters_are_chosen_by_id_by_name_or_all(subcommand, key):
    rows.dead_letter(resolved=True)
    letters = [rows.dead_letter(name) for name in ("fail", "give_up", "give_up", "fail")]

    for choice, count, left in (
        ([letters[0].pk], 1, letters[1:]),
        (["--job=give_up"], 2, letters[3:]),
        (["--all"], 1, []),
    ):
        assert jobs(subcommand, *choice, "--json").json[key] == count
        assert list(Job.objects.unresolved().order_by("id")) == left


@pytest.mark.parametrize("subcommand", ["replay", "resolve"])
def test_a_doubtful_choice_of_dead_letters_changes_nothing(subcommand):
    letter, pending = rows.dead_letter(), Job.objects.enqueue("echo")

    assert jobs(subcommand).status == 2
    assert jobs(subcommand, letter.pk, "--all").status == 2
    assert jobs(subcommand, letter.pk, 10**30).status == 2
    assert jobs(subcommand, letter.pk, pending.pk).status == 3
    assert "Did you mean 'fail'?" in jobs(subcommand, "--job=fial").err
    assert Job.objects.unresolved().get() == letter


def test_a_blocked_replay_names_the_holder_and_the_rest_go_on():
    blocked, _ = rows.dead_letter(unique_key="k"), rows.dead_letter()
    holder = Job.objects.enqueue("fail", unique_key="k")

    status, out, _ = jobs("replay", "--all")

    assert status == 3
    assert f"Job {blocked.pk}: Blocked by job {holder.pk}" in out
    assert Job.objects.unresolved().get() == blocked


def test_prune_deletes_what_is_old_and_reports_progress(monkeypatch):
    monkeypatch.setattr(console, "PROGRESS_INTERVAL", 0)
    then = rows.ago(3 * 86_400)
    Job.objects.bulk_create(
        Job(name="echo", status="completed", created_at=then, finished_at=then) for _ in range(3)
    )

    assert jobs("prune", "--json").json == {"deleted": 0}
    assert "is negative" in jobs("prune", "--days=-1").err
    assert jobs("prune", "--days=2") == (0, "Deleted 3 finished job(s).\n", "Deleted 3 so far.\n")
    assert not Job.objects.exists()


def test_health_fails_when_down_and_when_degraded_only_if_strict():
    assert jobs("health").status == 1
    worker = rows.worker()
    assert jobs("health", "--strict").status == 0
    rows.dead_letter()

    degraded = jobs("health")

    assert (degraded.status, jobs("health", "--strict").status) == (0, 1)
    assert worker.name in degraded.out
    assert "1 dead letter is unresolved" in degraded.out
    assert jobs("health", "--json").json["status"] == "degraded"


def test_the_local_probe_asks_only_about_this_hosts_worker():
    rows.worker(hostname="elsewhere")
    assert (jobs("health").status, jobs("health", "--local").status) == (0, 1)

    ours = rows.worker()
    rows.overdue_schedule()

    assert (jobs("health").status, jobs("health", "--local").status) == (1, 0)
    assert [w["name"] for w in jobs("health", "--local", "--json").json["workers"]] == [ours.name]


def test_an_unreachable_database_is_a_message_and_a_status(cut_database):
    cut_database()

    assert jobs("list").status == 4
    report = jobs("health", "--json")
    assert (report.status, report.json["reasons"][0]["code"]) == (1, "database_unreachable")


def test_run_is_our_worker_even_when_runjobs_is_shadowed(fleet, settings):
    rows.schedule(job_name="chatter")
    shadowed = {"INSTALLED_APPS": ["tests.cli.shadow", *settings.INSTALLED_APPS]}
    worker = fleet.manage("jobs", "-v0", "run", "--concurrency", "1", **shadowed)

    waiter = fleet.manage("jobs", "trigger", "nightly", "--wait", "--settings", "tests.settings")

    assert waiter.finish() == 0
    assert "printed 0\nto stderr\n" in waiter.output
    assert Worker.objects.get().concurrency == 1
    assert worker.stop() == 0
    assert Worker.objects.get().state == "stopped"
    assert "attempt 1 completed" not in worker.output


def test_run_passes_on_its_options_through_call_command():
    status, _, err = jobs("run", "--concurrency", "0")

    assert (status, "Invalid --concurrency" in err) == (1, True)


def test_ctrl_c_ends_the_wait_but_not_the_job(fleet):
    rows.schedule()
    waiter = fleet.manage("jobs", "trigger", "nightly", "--wait").wait_for_output("Waiting for")

    waiter.send_signal(signal.SIGINT)

    assert waiter.finish() == 130
    assert "Traceback" not in waiter.output
    assert Job.objects.get().status == "pending"


def test_nothing_but_run_imports_the_worker_which_needs_posix():
    program = (
        "import sys; sys.modules['django_cron_jobs.worker'] = None;"
        "from django.core.management import execute_from_command_line as main;"
        "main(['manage.py', 'jobs', 'next', '@daily']); import django_cron_jobs.urls"
    )
    environment = os.environ | {"DJANGO_SETTINGS_MODULE": "tests.settings"}

    printed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=environment)

    assert printed.count(b"00:00:00 UTC") == 5


def test_a_duration_flag_takes_units_and_a_bare_number_keeps_its_own():
    then = rows.ago(3 * 3600)
    Job.objects.create(name="echo", status="completed", created_at=then, finished_at=then)
    rows.schedule()

    assert jobs("prune", "--days=2", "--json").json == {"deleted": 0}
    assert jobs("prune", "--days=2h", "--json").json == {"deleted": 1}
    assert jobs("trigger", "nightly", "--wait", "--timeout=10 ms").status == 5
    assert "is ambiguous" in jobs("trigger", "nightly", "--wait", "--timeout=1:30").err


def test_a_running_job_shows_its_progress_and_what_it_has_printed():
    progress = {"done": 3, "total": 10, "message": "invoices"}
    job = Job.objects.create(
        name="echo", status="processing", progress=progress, live_output="\x1b[32mgreen\x1b[0m"
    )

    shown = jobs("show", str(job.pk))

    assert "3 of 10 invoices" in shown.out
    assert "green\n" in shown.out
    assert "[32m" not in shown.out
    assert jobs("show", str(job.pk), "--json").json["progress"] == progress


@time_machine.travel("2027-01-04 12:00Z", tick=False)
def test_pause_and_resume_say_what_they_did_and_what_they_did_not():
    held = Job.objects.enqueue("echo", queue="mail")

    paused = jobs("pause", "--queue", "mail", "--queue", "mial", "--until", "2h")
    assert "Paused queue mail until Mon 2027-01-04 08:00:00 CST." in paused.out
    assert "Nothing is known to use the queue 'mial'. Did you mean 'mail'?" in paused.err
    assert "mail: 1 due, paused" in jobs("queues").out
    assert "by the pause of queue mail" in jobs("show", held.pk).out
    assert jobs("pause", "--all", "--json").json["pauses"][0]["all"]
    assert jobs("resume", "--queue", "mail").status == 3
    assert jobs("resume", "--all").out == "Resumed every queue.\nResumed queue mial.\n"
    assert "was not paused" in jobs("resume", "--queue", "mail").out
    assert {
        jobs(*each).status for each in (["pause"], ["pause", "--all", "--until", "2001-01-01"])
    } == {2}


def test_backfill_counts_its_times_and_can_be_stopped(clock):
    rows.schedule()
    assert "either START and END" in jobs("backfill", "nightly", "2027-01-10").err
    assert "in the future" in jobs("backfill", "nightly", "2027-01-10", "2027-02-01").err
    assert jobs("backfill", "nightly", "2027-01-10", "2027-01-12", "--json").json == {"count": 3}
    assert "0 of 3 begun" in jobs("show", "nightly").out
    assert "3 time(s) not run" in jobs("backfill", "nightly", "--stop").out


def test_backfill_lists_its_times_in_the_schedules_zone_and_says_why_they_wait(clock):
    rows.schedule(timezone="Europe/Berlin", queue="books")
    rows.worker("mail")
    asked = "backfill", "nightly", "Mon 2027-01-11 03:00:00 CET", "2027-01-12"
    times = "Mon 2027-01-11 03:00:00 CET\nTue 2027-01-12 03:00:00 CET\n"

    assert jobs(*asked, "--dry-run").out.startswith(f"{times}Without --dry-run")
    assert not any(WaitingTimes.of(JobSchedule.objects.get()))
    begun = jobs(*asked)

    assert begun.out.startswith(f"{times}Workers will run")
    assert "no worker serves the queue books" in begun.err
    JobSchedule.objects.fire_due()
    assert "Mon 2027-01-11 03:00:00 CET  pending" in jobs("show", "nightly").out


@pytest.mark.parametrize(
    ("arrange", "cause"),
    [
        (lambda: None, "no worker is running"),
        (lambda: rows.worker(state="draining"), "no worker is running"),
        (lambda: rows.worker("mail"), "no worker serves the queue default"),
        (lambda: rows.worker(handlers={}), "no worker on its queue has a job named echo"),
        (lambda: queues.pause("default"), "it is held by the pause of queue default"),
    ],
)
def test_whatever_shows_a_waiting_job_says_why_it_waits(clock, arrange, cause):
    rows.schedule(succeed_within=60)
    rows.schedule("by-hand", cron="@yearly")
    clock.move_to(JobSchedule.objects.get(name="nightly").next_run_at, tick=False)
    JobSchedule.objects.fire_due()
    clock.shift(600)
    arrange()

    assert cause in jobs("show", Job.objects.get().pk).out
    assert cause in jobs("show", "nightly").out
    assert cause in jobs("trigger", "by-hand").err


def test_health_lists_a_pause_and_pause_explains_a_stray_name():
    queues.pause(all=True)
    assert "every queue until it is resumed" in jobs("health").out
    assert "--queue NAME or --all. For a schedule" in jobs("pause", "nightly").err


def test_queues_names_the_next_job_of_a_key_that_is_held():
    charge = job("charge", limit=Limit("gateway", running=1, per="account"))(lambda account: None)
    _, held = charge.enqueue_many([{"account": 7}] * 2)
    claiming.claim("w", 2)

    said = jobs("queues").out

    assert f"{held}, by the limit gateway (1 at once for each account), for account=7" in said


def test_disable_takes_an_end_and_next_an_interval(clock):
    rows.schedule()
    paused = jobs("disable", "nightly", "--until", "2h", "--json").json
    assert paused["paused_until"] == "2027-01-13T10:00:00Z"
    grid = jobs("next", "every 90 minutes", "--starts-at", "2027-01-13 07:00", "--json").json
    assert [each[11:16] for each in grid["next"][:2]] == ["08:30", "10:00"]
