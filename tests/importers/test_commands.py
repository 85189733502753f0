"""From the command of a crontab's entry to a management command and its arguments."""

import os
import random
import shlex
import subprocess

import pytest

from .support import moved, notes, read, reason, words

pytestmark = pytest.mark.any_database

VARIABLES = "APP=/srv/app", "PY = /srv/venv/bin/python -u", "DAYS='7'", "LOG=/var/tmp/cron.log"

# In each, RUN stands for `manage.py sync --days 7`.
HARMLESS = r"""
./RUN
/srv/venv/bin/python3.12 -u -W ignore $HOME/RUN
$PY ${APP}/manage.py sync --days $DAYS
python -m django sync --days 7
bin/django sync --days "$DAYS" # nightly; it's quick
cd ~/app; . venv/bin/activate; django-admin sync --days $DAYS
cd $APP || exit 1; set -a && source .env && set +a && umask 022 && exec python RUN
cd $APP || { echo gone; exit 1; }; python RUN || true
(cd $APP && workon app && python RUN) >> $LOG 2>&1
[ -f /usr/bin/django-admin ] && command -v python3 >/dev/null && python RUN
exec >> $LOG 2>&1; python RUN
export DAYS=1 N=$DAYS; python manage.py sync --days $N
{ date; python RUN; } &>> ~/cron.txt &
N=7; export TZ=UTC M=$N; python manage.py sync --days $M
export $(cat .env | xargs) && LANG=C python RUN
>/dev/null python manage.py sync 2>/tmp/errors --days 7 </dev/null
python RUN > /var/log/sync-$(date +\%F).txt
python RUN 2>&1 | ts | tee -a sync.txt | /usr/bin/logger -t sync
nice -19 ionice -c3 -n 7 nohup chronic python RUN
flock -xn /tmp/lock -c 'cd $APP && python manage.py sync --days $DAYS'
flock --wait=5 /tmp/lock stdbuf -oL /usr/bin/time -v python RUN
/bin/bash -lc "cd $APP; sh -ec 'python RUN'"
env -i A=1 B=2 envdir /etc/env python RUN
sudo -Hu web -- python RUN
su - web -s /bin/sh -c "python RUN"
runuser -l web -c "python RUN"
runuser -u web -- python RUN
docker exec -it -e A=1 $(docker ps -qf name=web) python RUN
docker compose -f prod.yml run --rm web python RUN
docker-compose exec -T web sh -c "python manage.py sync --days $DAYS"
podman run --rm -v /a:/a image ./RUN
kubectl -n prod exec deploy/web -c app -- python RUN
uv --directory $APP run --frozen RUN
poetry -C $APP run dotenv -f .env run python RUN
python -m pipenv run python RUN
conda run -n app --no-capture-output python RUN
"""

LEFT = r"""
/usr/local/bin/backup.sh                               -> not known to start
python other.py manage.py sync                         -> 'other.py'
ssh web python RUN                                     -> 'ssh'
$PYTHON RUN                                            -> '$PYTHON'
echo python RUN                                        -> no management command
cd $APP # && python RUN                                -> no management command
bash RUN                                               -> 'bash'
django python RUN                                      -> give --system
python manage.py                                       -> name of a command
python manage.py --settings=prod sync                  -> name of a command
python RUN $(date +\%F)                                -> '$(date +%F)' is computed
python RUN "`hostname`"                                -> is computed
python RUN $HOME                                       -> '$HOME'
python RUN ${DAYS:-1}                                  -> is computed
python RUN ~/out                                       -> '~/out'
python RUN *.csv                                       -> '*.csv'
python RUN {a,b}                                       -> '{a,b}'
python RUN $'a\n'                                      -> is computed
. .env; python RUN $DAYS                               -> outside the file
export $(cat .env); python RUN $DAYS                   -> outside the file
(DAYS=1); python RUN $DAYS                             -> outside the file
N=1; sh -c 'python RUN $N'                             -> outside the file
N=1 python RUN $N                                      -> outside the file
sh -c "python RUN '$HOME'"                             -> outside the file
docker exec web sh -c 'python RUN $DAYS'               -> outside the file
pipenv run python RUN '$DAYS'                          -> outside the file
python manage.py runjobs daily                         -> 'django_extensions' above
python manage.py runjobs --once                        -> starts a worker
python manage.py jobs run --once                       -> starts a worker
python manage.py shell -c 1                            -> any arguments
python RUN 50%                                         -> at the %
python RUN 'a\\b'                                      -> doubled backslash
python RUN && python manage.py other                   -> second command
python RUN; curl https://example.com/ping              -> second command, 'curl'
echo $(python manage.py count) && python RUN           -> second command
python RUN >> `date; rotate`.log                       -> second command
N=1 | cat; python RUN $N                               -> outside the file
sleep 30; python RUN                                   -> 'sleep'
[ -f /tmp/go ] && python RUN                           -> '['
exit; python RUN                                       -> 'exit'
cd $APP || python RUN                                  -> after a failure
cd $APP || (echo gone; python RUN)                     -> after a failure
python RUN | mail -s report ops                        -> into 'mail'
echo yes | python RUN                                  -> pipes
python RUN < answers                                   -> its input
python RUN > /srv/blog/catalog                         -> does not look like a log
(python RUN) >> /var/log/sales.csv                     -> does not look like a log
python RUN | tee report.txt                            -> does not look like a log
bash -n -c 'python RUN'                                -> option -n not recognized
docker run --entrypoint echo image python RUN          -> --entrypoint
timeout $LIMIT python RUN                              -> no fixed duration
python RUN "open                                       -> left open
python RUN \                                           -> joins no lines
python RUN &&                                          -> unfinished
(python RUN                                            -> unfinished
python RUN (now)                                       -> would not expect '('
python RUN;;                                           -> would not expect ';'
"""


def entry(command):
    return *VARIABLES, f"@daily {command.replace('RUN', 'manage.py sync --days 7')}"


@pytest.mark.parametrize("command", HARMLESS.strip().splitlines())
def test_set_up_launchers_and_logging_are_seen_through(command, monkeypatch):
    for name, value in {"A": "1", "B": "2", "DAYS": "1", "N": "7", "M": "7", "LANG": "C"}.items():
        monkeypatch.setenv(name, value)
    assert words(moved(*entry(command))) == ["sync", "--days", "7"]


@pytest.mark.parametrize("case", LEFT.strip().splitlines(), ids=lambda case: case[:54].strip())
def test_what_cannot_be_carried_over_is_left_with_its_cause(case):
    command, cause = case.split(" -> ")
    assert cause in reason(*entry(command))


@pytest.mark.parametrize(
    ("launchers", "seconds"),
    [
        ("timeout 90", 90),
        ("timeout -k 5 --signal INT 1.5h", 5400),
        ("timeout 0", 0),
        ("timeout 1d timeout 0 flock x timeout 10m", 600),
        ("nice", 0),
    ],
)
def test_the_shortest_timeout_is_kept(launchers, seconds):
    assert moved(*entry(f"{launchers} python RUN")).get("timeout") == seconds


def test_a_note_says_what_a_line_had_set_up_without_repeating_a_secret(monkeypatch):
    monkeypatch.setenv("A", "1")
    monkeypatch.setenv("API_KEY", "hush")

    said = notes(*entry("cd $APP && A=1 API_KEY=hush nice python RUN >> $LOG 2>&1"))

    for dropped in "cd /srv/app", "A=1", "API_KEY=", "nice", "cron.log":
        assert dropped in said.splitlines()[0]
    assert "hush" not in said


def test_nothing_in_the_input_is_run(tmp_path):
    touch = f"touch {tmp_path}/ran"
    lines = touch, f"python RUN $({touch})", f"python RUN >> `{touch}`.log", f"A=$({touch}) ./RUN"

    found = read(*(entry(line)[-1] for line in lines))

    assert len(found["left"]) == 4
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["@daily ./manage.py sync " + "a" * 10_000], "longer than 10,000"),
        (["@daily A=aa; " + "A=$A$A; " * 100 + "./manage.py sync"], "expand to over 10,000"),
        ([*(f"A{n}=1" for n in range(201)), "@daily ./manage.py sync"], "over 200 variables"),
        (["A=sh -c $A", "@daily $A"], "more than 20"),
        (["@daily " + "$(" * 4000], "cannot be read"),
        (["@daily " + "(" * 9000], "unfinished"),
    ],
)
def test_a_line_past_a_limit_is_left(lines, cause):
    assert cause in reason(*lines)


PIECES = [
    *("a", "é", "-x", "=", "#", "~", "$", "{", "}", ",", "!", "*", " ", " ", " ", "\t", "''", '""'),
    *("'", '"', "'b c'", '"d  e"', r"\ ", r"\'", r"\"", r"\$", r"\n", r'"\n\$\""', "'$ONE'", "2"),
    *("$ONE", "${TWO}", '"$TWO"', "$EMPTY", '"$EMPTY"', "$ODD", '"${ODD}x"', "$UNSET", "';'", ";"),
    ">/dev/null ",
]
ENVIRONMENT = {"ONE": "1", "TWO": " p  q ", "EMPTY": "", "ODD": r"""r\s "t u" $ONE;"""}


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_arguments_that_move_are_those_that_a_real_shell_passes(shell, tmp_path):
    chance, commands, expected = random.Random(19), [], []
    variables = [f"{name}='{value}'" for name, value in ENVIRONMENT.items()]
    for _ in range(int(os.environ.get("SHELL_SWEEP", 500))):
        command = f"python manage.py sync {''.join(chance.choices(PIECES, k=chance.randint(1, 6)))}"
        command = chance.choice([command, f"sh -c {shlex.quote(command)}", f'sh -c "{command}"'])
        for schedule in read(*variables, f"@daily {command}")["schedules"]:
            commands.append(command.strip(" \t"))
            expected.append(["manage.py", *words(schedule)])
    # A fake python logs its arguments to a file, since the command may redirect its output.
    (tmp_path / "python").write_text("#!/bin/sh\n{ printf '%s\\0' \"$@\"; echo; } >> passed")
    (tmp_path / "python").chmod(0o755)

    environment = ENVIRONMENT | {"PATH": f"{tmp_path}:{os.defpath}", "UNSET": "outside"}
    script = "\n".join(f"eval {shlex.quote(each)}" for each in commands)
    subprocess.run([shell], input=script.encode(), env=environment, cwd=tmp_path, timeout=60)

    passed = [line.split("\0")[:-1] for line in (tmp_path / "passed").read_text().splitlines()]
    assert len(commands) > 200
    assert list(zip(commands, passed, strict=True)) == list(zip(commands, expected, strict=True))
