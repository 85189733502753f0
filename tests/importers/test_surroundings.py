"""A job has the worker's settings, variables and folder, and no lock file."""

import sys

import pytest
from django.conf import settings

from django_cron_jobs.importers import crontab

from .support import moved, notes, read, reason

pytestmark = pytest.mark.any_database

SYNC = "python manage.py sync"
PLAIN = "@daily python manage.py plain"
OURS = settings.SETTINGS_MODULE


def names(*lines, **options):
    return [each["name"] for each in read(*lines, **options)["schedules"]]


@pytest.mark.parametrize(
    "text",
    [
        f"@daily {SYNC} --settings=CHOSEN",
        f"@daily {SYNC} --settings CHOSEN now",
        f"@daily DJANGO_SETTINGS_MODULE=CHOSEN {SYNC}",
        f"DJANGO_SETTINGS_MODULE=CHOSEN\n@daily {SYNC}",
        f"DJANGO_SETTINGS_MODULE=other\n@daily {SYNC} --settings=CHOSEN",
    ],
)
def test_a_line_moves_only_with_the_workers_settings(text):
    assert "'staging'" in reason(text.replace("CHOSEN", "staging"))
    assert moved(text.replace("CHOSEN", OURS))


def test_a_line_moves_only_with_a_pythonpath_that_the_worker_has(tmp_path, monkeypatch):
    line = f"@daily {SYNC} --pythonpath {tmp_path}"

    assert "--pythonpath" in reason(line)
    monkeypatch.syspath_prepend(tmp_path)
    assert moved(line)


@pytest.mark.parametrize(
    "command",
    [
        f"DRY_RUN=1 {SYNC}",
        f"env DRY_RUN=1 {SYNC}",
        f"sudo -u web DRY_RUN=1 {SYNC}",
        f"export DRY_RUN=1; {SYNC}",
        f"DRY_RUN=1; export DRY_RUN; {SYNC}",
        f"set -a; DRY_RUN=1; {SYNC}",
        f"DRY_RUN=1 sh -c 'nice {SYNC}'",
        f"docker exec -e DRY_RUN=1 -e PATH=/bin web {SYNC}",
    ],
)
def test_a_lines_own_variable_must_be_the_workers(command, monkeypatch):
    assert "DRY_RUN" in reason(f"@daily {command}")
    assert names(f"@daily {command}", PLAIN) == ["plain"]
    monkeypatch.setenv("DRY_RUN", "0")
    assert "DRY_RUN" in reason(f"@daily {command}")
    monkeypatch.setenv("DRY_RUN", "1")
    assert moved(f"@daily {command}")


@pytest.mark.parametrize("command", [f"env -u LIVE {SYNC}", f"unset LIVE; {SYNC}"])
def test_a_variable_that_a_line_unsets_must_be_unset_in_the_worker(command, monkeypatch):
    assert moved(f"@daily {command}")
    monkeypatch.setenv("LIVE", "1")
    assert "LIVE" in reason(f"@daily {command}")


def test_a_variable_that_changes_between_entries_must_be_the_workers(monkeypatch):
    lines = "REGION=eu", f"@daily {SYNC} eu", "REGION=us", f"@daily {SYNC} us"

    assert names(*lines) == []
    assert names(PLAIN, *lines[:2]) == ["plain"]
    assert "REGION" in reason("REGION=eu", f"@daily REGION=us; {SYNC}")
    monkeypatch.setenv("REGION", "eu")
    assert names(*lines) == ["sync-eu"]


def test_a_variable_that_all_entries_share_is_a_note():
    for lines in [
        ("REGION=eu", f"@daily {SYNC}", PLAIN, "REGION=us"),
        (f"@daily REGION=eu {SYNC}", "@daily env REGION=eu ./manage.py plain"),
    ]:
        assert names(*lines) == ["sync", "plain"]
        assert "REGION=eu" in notes(*lines)
    assert names(*[f"@daily DAY=$(date) {SYNC}"] * 2) == []


def test_variables_that_a_command_does_not_act_on_may_differ():
    lines = PLAIN, "MAILTO=ops", "PATH=/opt/bin", f"@daily N=1; PYTHONUNBUFFERED=1 {SYNC}"

    assert names(*lines) == ["plain", "sync"]


@pytest.mark.parametrize(
    "start",
    [
        ". /etc/WHERE.env;",
        "export $(cat WHERE.env);",
        "envdir /etc/WHERE",
        "dotenv -f WHERE.env run",
        "uv run --env-file WHERE.env",
        "docker exec WHERE",
        "docker compose -f WHERE.yml exec web",
        "kubectl -n WHERE exec web --",
        "cd /srv/WHERE &&",
        "pushd /srv/WHERE;",
        "env -C /srv/WHERE",
        "uv --directory /srv/WHERE run",
        "cd ~/app; sudo -u WHERE",
    ],
)
def test_lines_that_run_in_different_places_are_left(start):
    live, staging = (f"@daily {start.replace('WHERE', at)} {SYNC}" for at in ("live", "staging"))

    assert names(live, live) == ["sync", "sync-2"]
    first, second = read(live, staging)["left"]
    assert "live" in first["reason"]
    assert "staging" in second["reason"]


def test_of_several_projects_only_this_one_moves(tmp_path, monkeypatch):
    for project in "shop", "blog":
        (tmp_path / project).mkdir()
        (tmp_path / project / "manage.py").touch()
    (tmp_path / "current").symlink_to("shop")
    monkeypatch.setattr(sys, "argv", [f"{tmp_path}/shop/manage.py"])
    blog = f"@daily cd {tmp_path} && python blog/manage.py c"

    ours = f"@daily cd {tmp_path}/current && ./manage.py a", f"@daily {tmp_path}/shop/manage.py b"
    assert names(*ours, blog, "@daily django-admin d") == ["a", "b", "d"]
    assert f"{tmp_path}/blog" in reason(blog)


@pytest.mark.parametrize("tool", ["flock -n", "lockf -t 0", "lckdo", "setlock -n"])
def test_commands_that_share_a_lock_share_a_limit(tool):
    plan = crontab.read(
        f"@daily {tool} /locks/x ./manage.py a\n"
        f"@daily cd /locks; {tool} ./x {tool} y /manage.py b\n"
        f"@daily {tool} /locks/y ./manage.py c\n"
        f"@daily {tool} /locks/z ./manage.py alone\n"
        f"@daily {tool} /locks/own ./manage.py d 1\n"
        f"@daily {tool} /locks/own ./manage.py d 2\n"
    )

    assert plan.document()["limits"] == dict.fromkeys("abc", "/locks/x") | {"d": "/locks/own"}


def test_a_lock_is_known_under_its_links(tmp_path):
    (tmp_path / "var").symlink_to("run")

    found = read(*(f"@daily flock {tmp_path}/{at}/x ./manage.py {at}" for at in ("var", "run")))

    assert found["limits"].keys() == {"var", "run"}


def test_run_one_locks_a_command_line():
    lines = f"@daily run-one {SYNC}", f"@hourly run-one {SYNC}", "@daily run-one ./manage.py b"

    assert read(*lines)["limits"].keys() == {"sync"}


@pytest.mark.parametrize("staying", ["flock $L backup.sh", "sleep 5; flock /x ./manage.py c 5%"])
def test_a_line_stays_with_one_that_holds_its_lock(staying):
    lines = "@daily flock /y ./manage.py a", "@daily flock /x flock /y ./manage.py b"

    found = read("L=/x", *lines, f"@daily {staying}", "@daily flock /xx ./manage.py d")

    assert [each["name"] for each in found["schedules"]] == ["d"]
    assert "lock /y" in found["left"][0]["reason"]
    assert "lock /x" in found["left"][1]["reason"]
