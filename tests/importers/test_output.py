"""`jobs import`, from a file to code that runs, or to rows."""

import ast
import io
import random
import sys

import pytest
from django.core import checks
from django.core.management.sql import emit_post_migrate_signal

from django_cron_jobs import Limit, register_command
from django_cron_jobs.handlers import registry
from django_cron_jobs.importers import code, crontab
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.testing import drain, load_schedules
from tests.cli.test_subcommands import jobs

CRONTAB = """\
# m h dom mon dow command
WHERE=New York
0 3 * * * cd /srv && python manage.py clearsessions
30 8 * * Mon timeout 10m python manage.py errand "$WHERE" "it's" --times 2
0 2 * * * backup.sh --all
"""


@pytest.fixture
def run(tmp_path):
    def run(*flags, text=CRONTAB, encoding="utf-8"):
        (tmp_path / "crontab").write_bytes(text.encode(encoding))
        return jobs("import", "crontab", tmp_path / "crontab", *flags)

    return run


@pytest.fixture
def deployed():
    register_command("clearsessions")
    register_command("errand")


def states():
    return dict(JobSchedule.objects.values_list("name", "enabled"))


def test_the_code_runs_as_pasted(db, run, settings, make_app, install_shop):
    printed = run("--timezone", "europe/berlin")
    assert printed.status == 3
    assert "# Left: 0 2 * * * backup.sh --all\n# It runs 'backup.sh'" in printed.out
    assert "cd /srv" in printed.err
    assert states() == {}

    install_shop()
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, make_app("a", {"jobs.py": printed.out})]
    assert checks.run_checks(tags=["cron_jobs"]) == []
    schedules = load_schedules("clearsessions", "errand")
    drain(max(each.next_run_at for each in schedules), raise_errors=True)

    assert {(each.cron, each.timezone, each.timeout) for each in schedules} == {
        ("0 3 * * *", "Europe/Berlin", 0),
        ("30 8 * * Mon", "Europe/Berlin", 600),
    }
    errand = Job.objects.get(name="errand", status="completed")
    assert str(["New York", "it's"] * 2) in errand.history.get().output


def test_any_text_stays_a_literal_or_a_comment():
    chance, plan = random.Random(19), crontab.read("")
    pieces = [*"\"'\\\n\r\t\x0c\x1b\x85\u2028\u202e\u200d#{}é😀 ", '"""', "); evil(", "a" * 40]
    for number in range(200):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 6)))
        payload = {"args": [text, 1.5, None], text: {"deep": [text, True, []]}}
        name = f"<{text}{number}>"
        plan.add(text, name=name, job_name=name, cron="@daily", payload=payload)
        plan.leave(text, text)
    lines = [*code.module(plan), *code.comments_on_what_is_left(plan)]

    calls = [statement.value for statement in ast.parse("\n".join(lines)).body[2:]]

    assert [ast.literal_eval(call.args[0]) for call in calls[:200]] == plan.job_names
    assert [
        {"name": ast.literal_eval(call.args[0])}
        | {each.arg: ast.literal_eval(each.value) for each in call.keywords}
        for call in calls[200:]
    ] == plan.document()["schedules"]
    assert not set("".join(lines)) & set("\n\r\x1b\x85\u2028\u202e")


@pytest.mark.parametrize(
    "saved",
    [
        CRONTAB.replace("\n", "\r\n"),
        "\ufeff" + CRONTAB.rstrip(),
        CRONTAB.replace("* ", "*\t").replace("\n", " \t\n\n  "),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_result(run, saved, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO(saved))

    assert run("--json", text=saved) == run("--json") == jobs("import", "crontab", "-", "--json")


def test_json_has_the_arguments_of_upsert_and_the_status_says_whether_all_moved(db, run):
    found = run("--json").json

    assert found.keys() == {"schedules", "limits", "left", "notes"}
    assert [each.keys() for each in found["left"]] == [{"source", "reason"}]
    assert [JobSchedule.objects.upsert(**each).timeout for each in found["schedules"]] == [0, 600]
    assert run(text="@daily ./manage.py check").status == 0
    assert run(text="# Nothing yet") == (0, "", "No entries were found.\n")


def test_bad_input_is_refused_with_its_cause(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "celery", None)
    for outcome, cause in [
        (jobs("import", "crontab", tmp_path / "missing"), "No such file"),
        (run(encoding="utf-16"), "not text in UTF-8"),
        (run(encoding="utf-16-le"), "not text in UTF-8"),
        (run(text="#" * 2**20 + "\n"), "limit of 1 MiB"),
        (run("--timezone", "Berlin"), "Did you mean 'Europe/Berlin'"),
        (run("--enable"), "goes with --apply"),
        (jobs("import", "celery"), "Celery is not installed"),
    ]:
        assert (outcome.status, outcome.out) == (2, "")
        assert cause in outcome.err


def test_apply_writes_all_that_can_move_paused_and_names_the_missing_handlers(db, run):
    register_command("clearsessions")

    outcome = run("--apply")

    assert outcome.status == 3
    assert states() == {"clearsessions": False, "errand": False}
    assert 'must still be registered: register_command("errand").' in outcome.err


@pytest.mark.parametrize("flags", [["--apply"], ["--apply", "--enable"]])
def test_applying_again_changes_nothing(db, run, deployed, flags):
    run(*flags)
    before = list(JobSchedule.objects.order_by("name").values())

    assert run(*flags).out.count("unchanged") == 2
    assert list(JobSchedule.objects.order_by("name").values()) == before


def test_enable_resumes_what_was_applied_also_once_its_code_is_deployed(
    db, run, settings, make_app
):
    run("--apply")
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, make_app("a", {"jobs.py": run().out})]
    emit_post_migrate_signal(verbosity=0, interactive=False, db="default", plan=[])
    assert JobSchedule.objects.get(name="errand").declared
    assert states() == {"clearsessions": False, "errand": False}

    assert run("--apply", "--enable").out.count("resumed") == 2
    run("--apply")

    assert states() == {"clearsessions": True, "errand": True}


@pytest.mark.parametrize("was_applied", [False, True])
def test_enable_starts_nothing_whose_handler_is_not_deployed(db, run, was_applied):
    text = "@daily ./manage.py check\n@daily ./manage.py clearsessions"
    register_command("check")
    if was_applied:
        run("--apply", text=text)

    outcome = run("--apply", "--enable", text=text)

    assert outcome.status == 3
    assert 'stays paused until register_command("clearsessions") is deployed' in outcome.out
    assert states() == {"check": True, "clearsessions": False}


LOCKED = "@daily flock /x ./manage.py check\n@daily flock /x ./manage.py clearsessions"


def test_the_code_for_a_shared_lock_has_a_limit(db, run):
    run("--apply", text=LOCKED)

    exec(run(text=LOCKED).out.partition("JobSchedule.objects")[0], {})

    assert registry.limits() == dict.fromkeys(["check", "clearsessions"], Limit("/x", running=1))
    assert run("--apply", "--enable", text=LOCKED).status == 0


def test_enable_starts_nothing_that_lacks_the_limit_for_its_lock(db, run):
    register_command("check", limit=Limit("mine", running=1))
    register_command("clearsessions")

    assert run("--apply", "--enable", text=LOCKED).status == 3
    assert states() == {"check": False, "clearsessions": False}


def test_a_different_schedule_of_the_same_name_is_neither_overwritten_nor_resumed(
    db, run, deployed
):
    JobSchedule.objects.upsert(
        "clearsessions", job_name="clearsessions", cron="0 4 * * *", timeout=0, enabled=False
    )

    found = run("--apply", "--enable", "--json").json

    assert [each["name"] for each in found["schedules"]] == ["errand"]
    assert "exists, and differs in cron." in found["left"][-1]["reason"]
    assert JobSchedule.objects.get(name="clearsessions").cron == "0 4 * * *"
    assert states() == {"clearsessions": False, "errand": True}
