"""The subcommand import."""

import sys
from argparse import Namespace
from contextlib import nullcontext
from importlib.util import find_spec

from ..cron import Timetable
from ..handlers import registry
from ..importers import applying, code, crontab
from ..importers.plan import Plan
from .console import Console, Exit


def from_crontab(console: Console, options: Namespace) -> None:
    zone = options.timezone and Timetable.parse("@daily", options.timezone).timezone
    plan = crontab.read(_text_of(options.file), timezone=zone, system=options.system)
    _deliver(plan, console, options)


def from_celery(console: Console, options: Namespace) -> None:
    if not find_spec("celery"):
        raise Exit.BAD_INPUT.because("Celery is not installed. Install django-cron-jobs[celery].")
    from ..importers import beat

    _deliver(beat.read(options.app), console, options)


def _text_of(path: str) -> str:
    try:
        with nullcontext(sys.stdin) if path == "-" else open(path, encoding="utf-8") as file:
            text = file.read(crontab.MAX_LENGTH + 1)
    except OSError as error:
        raise Exit.BAD_INPUT.because(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise Exit.BAD_INPUT.because(f"{path} is not text in UTF-8. Save it as that.") from None
    if "\0" in text:
        raise Exit.BAD_INPUT.because(f"{path} contains NUL, so it is not text in UTF-8.")
    if len(text) > crontab.MAX_LENGTH:
        raise Exit.BAD_INPUT.because(f"{path} is over the limit of 1 MiB.")
    return text


def _deliver(plan: Plan, console: Console, options: Namespace) -> None:
    if options.enable and not options.apply:
        raise Exit.BAD_INPUT.because("--enable goes with --apply.")
    if not (plan.entries or plan.left):
        plan.notes.append("No entries were found.")
    if options.apply:
        console.table(applying.apply(plan, enable=options.enable).items())
        if missing := [name for name in plan.job_names if name not in registry.handlers]:
            calls = ", ".join(code.registration(plan, name) for name in missing)
            plan.notes.append(f"These handlers must still be registered: {calls}.")
    else:
        for line in code.module(plan):
            console.line(line)
    for line in code.comments_on_what_is_left(plan):
        console.line(line)
    console.document(plan.document())
    for note in () if options.json else plan.notes:
        console.note(note)
    if plan.left:
        total = len(plan.entries) + len(plan.left)
        raise Exit.REFUSED.because(f"Left {len(plan.left)} of {total}. The output says why.")
