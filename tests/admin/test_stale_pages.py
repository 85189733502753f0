"""An action applies to what its page showed, whatever has happened since."""

from django.contrib.sessions.models import Session

from django_cron_jobs import testing
from django_cron_jobs.admin.jobs import changelist
from django_cron_jobs.admin.snapshot import Snapshot
from django_cron_jobs.engine.jobs.promote import promote_due
from django_cron_jobs.models import Job, JobSchedule

from .support import ROOT, Page, dead_letters, declared, fresh, schedule


def test_select_all_leaves_out_what_failed_after_the_page_was_made(operator):
    older = Job.objects.enqueue("fail", max_attempts=1)
    seen = dead_letters(30)
    page = operator.open("deadletter/")
    dead_letters(6)
    testing.drain()

    page = page.apply("resolve", seen[0], select_across=1)

    assert "Resolved 30 jobs: fail." in page.text
    assert Job.objects.unresolved().count() == 7
    assert older in Job.objects.unresolved()


def test_select_all_cancels_no_job_that_came_later(operator):
    later, seen = Job.objects.enqueue("echo", delay=60), Job.objects.enqueue("echo")
    page = operator.open("job/?status=pending")
    promote_due(later.run_at)

    page.apply("cancel", seen, select_across=1)

    assert (fresh(seen).status, fresh(later).status) == ("cancelled", "pending")


def test_a_row_that_was_shown_can_be_acted_on_after_the_table_has_grown(operator, monkeypatch):
    monkeypatch.setattr(changelist, "WINDOW", 3)
    oldest_shown = dead_letters(5)[2]
    page = operator.open("job/?o=1")
    dead_letters(2)

    page.apply("replay", oldest_shown)

    assert fresh(oldest_shown).status == "pending"


def test_a_conflict_shows_where_two_long_values_differ(operator):
    page = operator.look_at(schedule())
    schedule(description="same " * 100 + "theirs")

    error = page.press("Save", description="same " * 100 + "mine").errors["description"]

    assert "theirs" in error
    assert "mine" in error


def test_undo_reopens_only_that_resolve(operator):
    earlier, *group = dead_letters(3)
    earlier.resolve()

    page = operator.open("deadletter/").press("Resolve all: fail, ValueError").press("Undo")

    assert "Reopened 2 jobs: fail." in page.text
    assert set(Job.objects.unresolved()) == set(group)
    operator.look_at(earlier).press("Reopen")
    assert fresh(earlier).resolved_at is None


def test_two_edits_of_one_field_are_a_conflict_that_shows_both(operator):
    row = schedule()
    page = operator.look_at(row)
    schedule(cron="0 4 * * *")

    page = page.press("Save", cron="0 5 * * *", description="kept")

    assert "0 4 * * *" in page.errors["cron"]
    assert "0 5 * * *" in page.errors["cron"]
    assert fresh(row).cron == "0 4 * * *"
    page.press("Save")
    assert (fresh(row).cron, fresh(row).description) == ("0 5 * * *", "kept")


def test_reset_undoes_no_edit_that_its_page_did_not_show(operator):
    row = declared()
    JobSchedule.objects.update(cron="0 4 * * *")
    page = operator.look_at(row)
    JobSchedule.objects.update(timeout=5)

    page = page.press("Reset to code")

    assert "somebody has edited it" in page.text
    assert (fresh(row).cron, fresh(row).timeout) == ("0 4 * * *", 5)
    page.press("Reset to code")
    assert (fresh(row).cron, fresh(row).timeout) == ("0 3 * * *", None)


def test_after_an_expired_login_the_page_comes_back_and_says_that_nothing_was_done(operator):
    row = schedule()
    page = operator.open("jobschedule/?q=night")
    Session.objects.all().delete()

    login = page.press("Disable: nightly")
    operator.client.force_login(operator.user)
    page = Page(operator, operator.client.get(login.response.context["next"], follow=True))

    assert page.url.endswith("jobschedule/?q=night")
    assert "Nothing was done, because your login had expired" in page.text
    assert fresh(row).enabled


def test_a_snapshot_names_the_values_that_have_changed():
    snapshot = Snapshot().showing(cron="0 3 * * *", enabled=True, description="a\nb")

    now = {"cron": "0 4 * * *", "enabled": True, "description": "a\r\nb", "never_shown": 1}

    assert snapshot.changed(**now) == ["cron"]


def test_an_action_with_a_damaged_snapshot_does_nothing(operator):
    row = schedule()
    form = operator.open().forms["cron-schedules"]

    damaged = form | {"snapshot": form["snapshot"][:-5]}
    response = operator.client.post(f"{ROOT}jobschedule/{row.pk}/disable/", damaged)

    assert response.status_code == 400
    assert fresh(row).enabled
