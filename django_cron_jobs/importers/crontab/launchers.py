"""Launchers: programs that only start another program, such as `flock` or `docker exec`.

Each is described like a usage line. An option that ends in `=` takes a value. Capitals name what an
operand or an option's value means: SCRIPT is a shell command line, COMMAND is all the rest, and
SOURCE is a file, container or service that has variables of its own. An unlisted option might
change what runs, so an entry that has one is not imported.
"""

import getopt
import re
from pathlib import PurePosixPath
from typing import NamedTuple

from ..plan import CannotMove
from .shell import UNKNOWN, unmark

SHELLS = ("sh", "bash", "dash", "ash", "ksh")

_CONTAINER = (
    "-d -i -t -T -e=VARIABLE -u= -w=FOLDER --detach --interactive --tty --no-tty --no-TTY "
    "--privileged --env=VARIABLE --env-file=SOURCE --user= --workdir=FOLDER"
)
_NEW_CONTAINER = (
    f"{_CONTAINER} -m= -v= --rm --init --no-deps --remove-orphans --quiet-pull --name=LOCK "
    "--network= --link= --volume= --volumes-from= --mount= --memory= --cpus= --pull="
)
_COMPOSE = (
    "-f=SOURCE -p=SOURCE --file=SOURCE --project-name=SOURCE --project-directory=FOLDER "
    "--env-file=SOURCE --profile= --ansi="
)
_KUBECTL = "-n=SOURCE --namespace=SOURCE --context=SOURCE --kubeconfig=SOURCE"
_SU = "-l -m -p -s= -g= -c=SCRIPT --login --shell= --command=SCRIPT"
_UV = "-q --quiet --offline --no-cache --directory=FOLDER --project="
_HONCHO = "-d=FOLDER -e=SOURCE --app-root=FOLDER --env=SOURCE"

_KEEPING_THE_ENVIRONMENT = {
    **dict.fromkeys(SHELLS, "-e -i -l -u -x -o= -c=SCRIPT --login --noprofile --norc"),
    "python": "-b -m -q -s -u -B -E -I -O -P -W= -X= COMMAND",
    "flock": "-e -n -o -x -F -w= -E= -c=SCRIPT --nb --nonblock --nonblocking --exclusive --close "
    "--no-fork --verbose --wait= --timeout= --conflict-exit-code= --command=SCRIPT LOCK COMMAND",
    "lockf": "-k -s -t= LOCK COMMAND",
    "lckdo": "-q -w -x -W= LOCK COMMAND",
    "setlock": "-n -N -x -X LOCK COMMAND",
    "timeout": "-v -k= -s= --verbose --foreground --preserve-status --kill-after= --signal= "
    "DURATION COMMAND",
    "nice": "-0 -1 -2 -3 -4 -5 -6 -7 -8 -9 -n= --adjustment= COMMAND",
    "ionice": "-t -c= -n= --ignore --class= --classdata= COMMAND",
    "chrt": "-b -f -i -o -r --batch --idle --other PRIORITY COMMAND",
    "taskset": "-c --cpu-list CPUS COMMAND",
    "cpulimit": "-f -m -q -z -l= --limit= COMMAND",
    "setsid": "-f -w --fork --wait COMMAND",
    "stdbuf": "-e= -i= -o= --error= --input= --output= COMMAND",
    "time": "-a -p -v -f= -o= --append --verbose --format= --output= COMMAND",
    "chronic": "-e -v COMMAND",
    "systemd-cat": "-p= -t= --priority= --identifier= COMMAND",
    **dict.fromkeys(("exec", "command", "nohup", "nocache", "cronic", "run-one"), "COMMAND"),
}
_SETTING_AN_ENVIRONMENT = {
    "env": "-i -u=UNSET -C=FOLDER --ignore-environment --unset=UNSET --chdir=FOLDER COMMAND",
    "sudo": "-i -n -s -E -H -g= -u=USER --login --preserve-env --set-home --group= --user=USER "
    "COMMAND",
    "doas": "-n -u=USER COMMAND",
    "su": f"{_SU} USER",
    "runuser": f"{_SU} -u=USER --user=USER COMMAND",
    **dict.fromkeys(("gosu", "su-exec", "setuidgid", "s6-setuidgid"), "USER COMMAND"),
    "chpst": "-e=SOURCE -l=LOCK -L=LOCK -n= -u=USER -U= COMMAND",
    "systemd-run": "-q -p=SOURCE --quiet --scope --user --wait --property=SOURCE --uid=USER "
    "--unit=LOCK COMMAND",
    "xvfb-run": "-a -s= --auto-servernum --server-args= COMMAND",
    "docker": "-H=SOURCE --context=SOURCE --host=SOURCE",
    "docker exec": f"{_CONTAINER} SOURCE COMMAND",
    "docker run": f"{_NEW_CONTAINER} SOURCE COMMAND",
    "docker compose": _COMPOSE,
    "docker compose exec": f"{_CONTAINER} --index= SOURCE COMMAND",
    "docker compose run": f"{_NEW_CONTAINER} SOURCE COMMAND",
    "kubectl": _KUBECTL,
    "kubectl exec": f"{_KUBECTL} -i -q -t -c=SOURCE --stdin --tty --container=SOURCE SOURCE "
    "COMMAND",
    "uv": _UV,
    "uv run": f"{_UV} -m -p= --active --frozen --locked --no-dev --no-sync --no-project --module "
    "--env-file=SOURCE --extra= --group= --python= --with= COMMAND",
    "poetry": "-n -q -C=FOLDER -P= --quiet --no-ansi --directory=FOLDER --project=",
    "poetry run": "COMMAND",
    "pdm run": "-p= --project= --venv= COMMAND",
    "pixi run": "-e= --environment= --manifest-path= --frozen --locked COMMAND",
    "conda run": "-n= -p= --name= --prefix= --cwd=FOLDER --live-stream --no-capture-output COMMAND",
    **dict.fromkeys(("pipenv run", "hatch run", "rye run"), "COMMAND"),
    **dict.fromkeys(("pyenv exec", "asdf exec", "mise exec"), "COMMAND"),
    **dict.fromkeys(("envdir", "direnv exec", "chamber exec"), "SOURCE COMMAND"),
    "vex": "VIRTUALENV COMMAND",
    "dotenv": "-e=SOURCE -f=SOURCE --file=SOURCE COMMAND",
    "dotenv run": "--override --no-override COMMAND",
    "honcho": _HONCHO,
    "honcho run": f"{_HONCHO} COMMAND",
    "doppler run": "-c=SOURCE -p=SOURCE --config=SOURCE --project=SOURCE --command=SCRIPT COMMAND",
    "op run": "--env-file=SOURCE COMMAND",
    **dict.fromkeys(("newrelic-admin run-program", "ddtrace-run"), "COMMAND"),
}
_USAGES = _KEEPING_THE_ENVIRONMENT | _SETTING_AN_ENVIRONMENT
_ALIASES = {
    **dict.fromkeys(("docker-compose", "podman-compose"), "docker compose"),
    **dict.fromkeys(("mamba", "micromamba"), "conda"),
    "podman": "docker",
    "foreman": "honcho",
}
# Launchers that may expand `$NAME` or `{field}` in the arguments that they pass on.
_EXPANDING = {"sudo", "systemd-run", "pipenv run", "pdm run", "hatch run", "pixi run"}


class Launch(NamedTuple):
    values: list[tuple[str, str]]  # Each operand's or option's meaning, and its value.
    script: str | None
    command: list[str]  # Empty if there is a script.
    sets_environment: bool


def program(word: str) -> str:
    name = PurePosixPath(unmark(word)).name
    return "python" if re.fullmatch(r"(python|pypy)[0-9.]*", name) else _ALIASES.get(name, name)


def launch(words: list[str]) -> Launch | None:
    """Parse a launcher's arguments. Returns None if the words are not a known launcher's."""
    name, rest = program(words[0]), words[1:]
    options: list[tuple[str, str]] = []
    values: list[tuple[str, str]] = []

    def read_options(words: list[str]) -> list[str]:
        found, rest = _options(name, usage, words) if usage else ([], words)
        meanings = dict(each.split("=") for each in usage if "=" in each)
        options.extend(found)
        values.extend((meanings.get(option, ""), value) for option, value in found)
        return rest

    while True:
        usage = _USAGES.get(name, "").split()
        rest = read_options(rest)
        if not rest or f"{name} {rest[0]}" not in _USAGES:
            break
        name, rest = f"{name} {rest[0]}", rest[1:]
    if name == "runuser" and "USER" not in dict(values):
        usage = _USAGES["su"].split()

    for operand in (each for each in usage if each[0] != "-" and each != "COMMAND"):
        if rest:
            values.append((operand, rest[0]))
            rest = read_options(rest[1:])
    if name == "run-one":  # Its lock is named after the command line.
        values.append(("LOCK", f"/run-one {' '.join(rest)}"))
    is_login = any(option in ("-l", "--login") for option, _ in options)
    sets_environment = name in _SETTING_AN_ENVIRONMENT or is_login
    if (script := dict(values).get("SCRIPT")) is not None:
        return Launch(values, script, [], sets_environment)
    if name in _EXPANDING:
        rest = [UNKNOWN + word if re.search("[${]", word) else word for word in rest]
    return Launch(values, None, rest, sets_environment) if rest and "COMMAND" in usage else None


def _options(
    name: str, usage: list[str], words: list[str]
) -> tuple[list[tuple[str, str]], list[str]]:
    listed = [re.sub("=.*", "=", each) for each in usage if each[0] == "-"]
    short = "".join(each[1:].replace("=", ":") for each in listed if each[1] != "-")
    long = [each[2:] for each in listed if each[1] == "-"]
    try:
        # To su and env, a lone dash asks for a clean environment.
        return getopt.getopt(words[1:] if words[:1] == ["-"] else words, short, long)
    except getopt.GetoptError as error:
        raise CannotMove(f"What {name} would run is not clear: {unmark(error.msg)}.") from None
