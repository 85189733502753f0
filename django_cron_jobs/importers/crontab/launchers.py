"""Launchers: programs that only start another program, such as `flock` or `docker exec`.

Each is described like a usage line. An option that ends in `=` takes a value, and one that ends in
`=SCRIPT` takes a shell command line. Other capitals are operands, and COMMAND is all the rest. An
unlisted option might change what runs, so an entry that has one is not imported.
"""

import getopt
import re
from pathlib import PurePosixPath
from typing import NamedTuple

from ..plan import CannotMove
from .shell import UNKNOWN, unmark

SHELLS = ("sh", "bash", "dash", "ash", "ksh")

_CONTAINER = (
    "-d -i -t -T -e= -u= -w= --detach --interactive --tty --no-tty --no-TTY --privileged --env= "
    "--env-file= --user= --workdir="
)
_NEW_CONTAINER = (
    f"{_CONTAINER} -m= -v= --rm --init --no-deps --remove-orphans --quiet-pull --name= --network= "
    "--link= --volume= --volumes-from= --mount= --memory= --cpus= --pull="
)
_COMPOSE = "-f= -p= --file= --project-name= --project-directory= --env-file= --profile= --ansi="
_KUBECTL = "-n= --namespace= --context= --kubeconfig="
_SU = "-l -m -p -s= -g= -c=SCRIPT --login --shell= --command=SCRIPT"
_UV = "-q --quiet --offline --no-cache --directory= --project="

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
    "env": "-i -u= -C= --ignore-environment --unset= --chdir= COMMAND",
    "sudo": "-i -n -s -E -H -g= -u= --login --preserve-env --set-home --group= --user= COMMAND",
    "doas": "-n -u= COMMAND",
    "su": f"{_SU} USER",
    "runuser": f"{_SU} -u= --user= COMMAND",
    **dict.fromkeys(("gosu", "su-exec", "setuidgid", "s6-setuidgid"), "USER COMMAND"),
    "chpst": "-e= -n= -u= -U= COMMAND",
    "systemd-run": "-q -p= --quiet --scope --user --wait --property= --uid= --unit= COMMAND",
    "xvfb-run": "-a -s= --auto-servernum --server-args= COMMAND",
    "docker": "-H= --context= --host=",
    "docker exec": f"{_CONTAINER} CONTAINER COMMAND",
    "docker run": f"{_NEW_CONTAINER} IMAGE COMMAND",
    "docker compose": _COMPOSE,
    "docker compose exec": f"{_CONTAINER} --index= SERVICE COMMAND",
    "docker compose run": f"{_NEW_CONTAINER} SERVICE COMMAND",
    "kubectl": _KUBECTL,
    "kubectl exec": f"{_KUBECTL} -i -q -t -c= --stdin --tty --container= POD COMMAND",
    "uv": _UV,
    "uv run": f"{_UV} -m -p= --active --frozen --locked --no-dev --no-sync --no-project --module "
    "--env-file= --extra= --group= --python= --with= COMMAND",
    "poetry": "-n -q -C= -P= --quiet --no-ansi --directory= --project=",
    "poetry run": "COMMAND",
    "pdm run": "-p= --project= --venv= COMMAND",
    "pixi run": "-e= --environment= --manifest-path= --frozen --locked COMMAND",
    "conda run": "-n= -p= --name= --prefix= --cwd= --live-stream --no-capture-output COMMAND",
    **dict.fromkeys(("pipenv run", "hatch run", "rye run"), "COMMAND"),
    **dict.fromkeys(("pyenv exec", "asdf exec", "mise exec"), "COMMAND"),
    **dict.fromkeys(("envdir", "direnv exec", "chamber exec", "vex"), "SOURCE COMMAND"),
    "dotenv": "-e= -f= --file= COMMAND",
    "dotenv run": "--override --no-override COMMAND",
    "honcho": "-d= -e= --app-root= --env=",
    "honcho run": "-d= -e= --app-root= --env= COMMAND",
    "doppler run": "-c= -p= --config= --project= --command=SCRIPT COMMAND",
    "op run": "--env-file= COMMAND",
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
    operands: dict[str, str]
    script: str | None
    command: list[str]  # Empty if there is a script.
    sets_environment: bool


def program(word: str) -> str:
    name = PurePosixPath(unmark(word)).name
    return "python" if re.fullmatch(r"(python|pypy)[0-9.]*", name) else _ALIASES.get(name, name)


def launch(words: list[str]) -> Launch | None:
    """Parse a launcher's arguments. Returns None if the words are not a known launcher's."""
    name, rest = program(words[0]), words[1:]
    while True:
        usage = _USAGES.get(name, "").split()
        options, rest = _options(name, usage, rest) if usage else ({}, rest)
        if not rest or f"{name} {rest[0]}" not in _USAGES:
            break
        name, rest = f"{name} {rest[0]}", rest[1:]
    if name == "runuser" and not options.keys() & {"-u", "--user"}:
        usage = _USAGES["su"].split()

    operands = {}
    for operand in (each for each in usage if each[0] != "-" and each != "COMMAND"):
        if rest:
            operands[operand] = rest[0]
            more, rest = _options(name, usage, rest[1:])
            options |= more
    sets_environment = name in _SETTING_AN_ENVIRONMENT or bool(options.keys() & {"-l", "--login"})
    for option, value in options.items():
        if f"{option}=SCRIPT" in usage:
            return Launch(operands, value, [], sets_environment)
    if name in _EXPANDING:
        rest = [UNKNOWN + word if re.search("[${]", word) else word for word in rest]
    return Launch(operands, None, rest, sets_environment) if rest and "COMMAND" in usage else None


def _options(name: str, usage: list[str], words: list[str]) -> tuple[dict[str, str], list[str]]:
    listed = [each.removesuffix("SCRIPT") for each in usage if each[0] == "-"]
    short = "".join(each[1:].replace("=", ":") for each in listed if each[1] != "-")
    long = [each[2:] for each in listed if each[1] == "-"]
    try:
        # To su and env, a lone dash asks for a clean environment.
        options, rest = getopt.getopt(words[1:] if words[:1] == ["-"] else words, short, long)
    except getopt.GetoptError as error:
        raise CannotMove(f"What {name} would run is not clear: {unmark(error.msg)}.") from None
    return dict(options), rest
