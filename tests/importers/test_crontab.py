"""What cron itself reads: times, zones, variables and users."""

import pytest

from django_cron_jobs import job

from .support import moved, notes, read, reason, words

pytestmark = pytest.mark.any_database

SYNC = "python manage.py sync"


@pytest.mark.parametrize("cron", ["*/5 1-5,22 1,15 jan Mon-Fri", "05 4 * * 5-7", "@weekly"])
def test_a_time_is_kept_as_it_was_written(cron):
    assert moved(f"{cron} {SYNC}") == {
        "name": "sync",
        "job_name": "sync",
        "cron": cron,
        "timezone": "UTC",
        "timeout": 0,
    }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"@reboot {SYNC}", "names no time"),
        (f"61 * * * * {SYNC}", "61 is out of range"),
        (f"0 9 */2 * MON {SYNC}", "both to match"),
        (f"0 22-2 * * * {SYNC}", "runs backwards, 22-2"),
        (f"0 0 * * fri-mon {SYNC}", "runs backwards, FRI-MON"),
        (f"0 9 * * 1#2 {SYNC}", "disagree on 1#2"),
        (f"0 9 * * FRIL {SYNC}", "disagree on FRIL"),
        (f"0 9 1,L * * {SYNC}", "disagree on L"),
        (f"0 9 15W * * {SYNC}", "disagree on 15W"),
        (f"0 9 ? * MON {SYNC}", "disagree on ?"),
        (f"5/10 * * * * {SYNC}", "disagree on 5/10"),
        (f"0 9\u201317 * * * {SYNC}", "disagree on 9"),
        (f"0 0 30 2 * {SYNC}", "never fires"),
        (f"* * * * * * {SYNC}", "It runs '*'"),
        ("0 3 * * *", "neither a variable"),
        ("@daily \f", "not known to start"),
        ("export A=1", "neither a variable"),
    ],
)
def test_a_time_that_would_change_is_left(line, cause):
    assert cause in reason(line)


def test_cron_tz_outranks_the_option_for_the_lines_below_it():
    entry = f"@daily {SYNC}"
    lines = entry, "CRON_TZ = asia/tokyo", entry, "CRON_TZ=Mars", entry, 'CRON_TZ=""', entry

    found = read(*lines, timezone="Europe/Berlin")

    zones = [each["timezone"] for each in found["schedules"]]
    assert zones == ["Europe/Berlin", "Asia/Tokyo", "Europe/Berlin"]
    assert "'Mars' is not a time zone" in found["left"][0]["reason"]
    assert "assumed" not in str(found["notes"])


def test_without_a_zone_this_machines_counts_and_tz_does_not(etc):
    lines = "TZ=Asia/Tokyo", f"@daily {SYNC}"
    (etc / "localtime").unlink()
    assert "Give --timezone" in reason(*lines)

    (etc / "localtime").symlink_to("../usr/share/zoneinfo/Europe/Berlin")

    assert moved(*lines)["timezone"] == "Europe/Berlin"
    assert "Europe/Berlin was assumed" in notes(*lines)
    assert "TZ was not taken for the zone" in notes(*lines)


def test_a_cron_tz_that_debians_cron_has_ignored_is_left(etc):
    (etc / "default").mkdir()
    (etc / "default/cron").touch()
    lines = "CRON_TZ=Asia/Tokyo", f"@daily {SYNC}"

    assert "ignores CRON_TZ" in reason(*lines)
    assert moved(*lines, timezone="Asia/Tokyo")


def test_a_variable_is_literal_and_counts_from_its_own_line_on():
    lines = "A=1", 'B = " $A "', "C=x # y", f'@daily {SYNC} $A "$B" "$C" 5\\% "a\\\\b"', "A=2"

    assert words(moved(*lines)) == ["sync", "1", " $A ", "x # y", "5%", "a\\b"]


def test_a_shell_with_another_grammar_leaves_its_lines():
    assert "SHELL" in reason("SHELL=/usr/bin/fish", f"@daily {SYNC}")


def test_a_system_crontab_has_a_user_column():
    line = f"-0 3 * * * www-data cd /srv && {SYNC} now"

    assert words(moved(line, system=True)) == ["sync", "now"]
    assert "the user www-data" in notes(line, system=True)
    assert "give --system" in reason(line)


def test_names_are_readable_and_unique():
    commands = "sync", "sync --full", "sync-2", "sync users", "sync", "sync s3cr3t"

    found = read(*(f"@daily ./manage.py {each}" for each in commands))

    names = [each["name"] for each in found["schedules"]]
    assert names == ["sync", "sync-2", "sync-2-2", "sync-users", "sync-3", "sync-4"]


def test_a_job_name_that_is_taken_by_a_function_is_left():
    job("sync")(lambda: None)

    assert "is taken by" in reason(f"@daily {SYNC}")


def test_notes_name_overlaps_and_missing_commands():
    said = notes(f"@daily {SYNC}")

    assert "overlap" in said
    assert "no command named sync." in said


def test_a_secret_is_kept_and_its_entry_is_named():
    lines = f"@daily {SYNC} --token hush", "@daily ./manage.py check", "@daily dump --password=hush"

    found = read(*lines)

    assert words(found["schedules"][0]) == ["sync", "--token", "hush"]
    (note,) = [note for note in found["notes"] if "secret" in note]
    assert note.startswith("sync ")
    assert "@daily dump" in found["left"][0]["source"]
    assert "hush" not in str([found["notes"], found["left"]])


@pytest.mark.parametrize("command", [f"API_KEY=hush {SYNC}", f"{SYNC} --token=hush$X"])
def test_a_line_that_is_left_is_shown_without_its_secret(command):
    found = read(f"@daily {command}")

    assert found["left"]
    assert "hush" not in str(found)


def test_a_secret_with_a_space_or_an_ampersand_is_masked_whole(monkeypatch):
    for name, value in {"API_TOKEN": "aa hush", "PASSWORD": "a hush", "AUTH": "b&hush"}.items():
        monkeypatch.setenv(name, value)
    said = notes(
        "SECRET_KEY=ab&hush",
        "PGPASSWORD=correct hush",
        f"@daily export API_TOKEN='aa hush'; PASSWORD='a hush' env AUTH='b&hush' {SYNC}",
    )

    assert said.count("=****") == 5
    assert "hush" not in said


def test_mailto_has_its_counterpart_named():
    assert "set ADMINS" in notes("MAILTO=ops@example.com", f"@daily {SYNC}")
    assert "ADMINS" not in notes('MAILTO=""', f"@daily {SYNC}")
