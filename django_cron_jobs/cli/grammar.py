"""Each subcommand, its arguments, and the function that carries it out."""

from argparse import REMAINDER, SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from . import arguments, dead_letters, importing, jobs, probe, queues, schedules
from .console import Console

Action = Callable[[Console, Namespace], None]

_DEADLINE = "Such as 2h or '2027-01-15 09:30'."


def add_subcommands(parser: ArgumentParser) -> None:
    subparsers = parser.add_subparsers(dest="subcommand", required=True, metavar="SUBCOMMAND")

    def add(name: str, action: Action, summary: str, to: Any = subparsers) -> ArgumentParser:
        subparser: ArgumentParser = to.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(action=action)
        subparser.add_argument("--json", action="store_true", help="Print one JSON document.")
        _accept_djangos_options(subparser)
        return subparser

    # An impossible option prefix makes this parser pass every argument on to runjobs.
    summary = "Start a worker. This is runjobs, and takes its options."
    run = subparsers.add_parser("run", help=summary, add_help=False, prefix_chars="\0")
    run.add_argument("runjobs_arguments", nargs=REMAINDER)

    add("list", schedules.list_all, "List the schedules.")

    show = add("show", schedules.show, "Show a schedule and its runs, or a job and its attempts.")
    show.add_argument("name", metavar="NAME_OR_ID")

    trigger = add("trigger", jobs.trigger, "Run a schedule now.")
    enqueue = add("enqueue", jobs.enqueue, "Run a job now.")
    enqueue.add_argument(
        "--payload", type=arguments.payload, metavar="JSON", help="""Such as '{"order": 4711}'."""
    )
    for runner in trigger, enqueue:
        runner.add_argument("name", metavar="NAME")
        runner.add_argument(
            "--wait", action="store_true", help="Print the job's output, and exit with its outcome."
        )
        runner.add_argument(
            "--timeout",
            type=arguments.seconds,
            metavar="DURATION",
            help="Wait no longer than this: seconds, or such as 10m.",
        )

    add("enable", schedules.set_enabled, "Resume a schedule.").add_argument("name", metavar="NAME")
    disable = add("disable", schedules.set_enabled, "Pause a schedule.")
    disable.add_argument("name", metavar="NAME")
    disable.add_argument("--until", metavar="WHEN", help=_DEADLINE)

    backfill = add("backfill", schedules.backfill, "Run a schedule's past due times, oldest first.")
    backfill.add_argument("name", metavar="NAME")
    for bound in "start", "end":
        example = "A date, or such as '2027-01-15 09:30', in the schedule's zone."
        backfill.add_argument(bound, nargs="?", metavar=bound.upper(), help=example)
    backfill.add_argument("--again", action="store_true", help="Also the times that have run.")
    backfill.add_argument("--dry-run", action="store_true", help="Only list the times.")
    backfill.add_argument(
        "--stop",
        action="store_true",
        help="Stop its backfill, or else its catching up under run-all.",
    )

    preview = add("next", schedules.next_times, "Show when a cron expression is next due.")
    preview.add_argument("cron", help="In quotes, such as '0 3 * * *' or 'every 90 minutes'.")
    preview.add_argument("--starts-at", metavar="WHEN", help="Where an interval counts from.")
    preview.add_argument("--timezone", default="UTC", metavar="ZONE", help="Default: UTC.")
    preview.add_argument("--calendar", metavar="NAME", help="Such as weekdays, DE-BY or NYSE.")
    preview.add_argument("--on-day-off", default="skip", help="skip (default), next or previous.")
    preview.add_argument("--count", type=arguments.how_many, default=5, help="Default: 5.")

    upcoming = add("upcoming", schedules.upcoming, "List when all the schedules fire, in order.")
    example = "Such as 01:00 or '2027-01-15 09:30'. Default: now."
    upcoming.add_argument("--from", dest="start", metavar="WHEN", help=example)
    example = "The same, or a length such as 7d. Default: 24h."
    upcoming.add_argument("--to", dest="end", metavar="WHEN", help=example)
    upcoming.add_argument(
        "--limit", type=arguments.how_many, default=10_000, help="Default: 10000."
    )

    add("queues", queues.list_all, "Show what waits in each queue, the pauses and the limits.")
    pause = add("pause", queues.pause, "Start no more jobs from some queues.")
    pause.add_argument("--until", metavar="WHEN", help=_DEADLINE)
    for chooser in pause, add("resume", queues.resume, "Lift the pause of some queues."):
        chooser.add_argument("stray", nargs="*", help=SUPPRESS)  # Accepted, to give a better error.
        chooser.add_argument("--queue", action="append", default=[], help="May be repeated.")
        chooser.add_argument("--all", action="store_true", help="Every queue, future ones too.")

    dlq = add("dlq", dead_letters.list_unresolved, "List the newest unresolved dead letters.")
    dlq.add_argument("--limit", type=arguments.how_many, default=50, help="Default: 50.")

    replay = add("replay", dead_letters.replay, "Run dead letters again, after their saved steps.")
    replay.add_argument("--restart", action="store_true", help="Forget the steps, and start over.")
    for chooser in (
        replay,
        add("resolve", dead_letters.resolve, "Take dead letters out of the queue, unrun."),
    ):
        chooser.add_argument("ids", nargs="*", type=arguments.job_id, metavar="ID")
        chooser.add_argument("--job", metavar="NAME", help="Every unresolved one of this name.")
        chooser.add_argument("--all", action="store_true", help="Every unresolved one.")

    prune = add("prune", jobs.prune, "Delete old finished jobs now, as workers do by themselves.")
    prune.add_argument(
        "--days",
        type=arguments.days,
        help="Keep this many days', or such as 12h (default: KEEP_FINISHED).",
    )

    health = add("health", probe.check_health, "Report health. Exits with 1 when it is down.")
    health.add_argument("--strict", action="store_true", help="Exit with 1 when degraded, too.")
    health.add_argument(
        "--local", action="store_true", help="Ask only whether a worker on this host is alive."
    )

    summary = "Turn another scheduler's entries into code to paste."
    importer = subparsers.add_parser("import", help=summary, description=summary)
    sources = importer.add_subparsers(dest="source", required=True, metavar="SOURCE")
    crontab = add("crontab", importing.from_crontab, "Read a crontab.", to=sources)
    crontab.add_argument("file", metavar="FILE", help="Or - for stdin.")
    crontab.add_argument("--timezone", metavar="ZONE", help="Default: this machine's.")
    crontab.add_argument("--system", action="store_true", help="The file has a user column.")
    celery = add("celery", importing.from_celery, "Read Celery beat's entries.", to=sources)
    celery.add_argument("--app", metavar="MODULE", help="As for `celery --app`.")
    for source in crontab, celery:
        source.add_argument("--apply", action="store_true", help="Write the schedules, paused.")
        source.add_argument("--enable", action="store_true", help="With --apply: start them.")


def _accept_djangos_options(subparser: ArgumentParser) -> None:
    """Also accept Django's options after the subcommand, where people usually put them."""
    quietly: dict[str, Any] = {"default": SUPPRESS, "help": SUPPRESS}
    subparser.add_argument("-v", "--verbosity", type=int, choices=range(4), **quietly)
    for option in "--settings", "--pythonpath":
        subparser.add_argument(option, **quietly)
    for flag in "--traceback", "--no-color", "--force-color":
        subparser.add_argument(flag, action="store_true", **quietly)
