"""Compare django-cron-jobs with its peers. The table goes to stdout, and progress to stderr."""

import argparse
import os
import platform
import signal
import sys
import traceback

from . import contenders, environments, report
from .measures import COMPLETE_RUN, MEASURES
from .plan import Plan
from .servers import Server
from .trial import TrialError


def positive(kind):
    def number(text):
        if not (value := kind(text)) > 0:
            raise ValueError
        return value

    number.__name__ = f"positive {kind.__name__}"
    return number


def parse_arguments():
    summaries = (f"  {name:12} {run.__doc__.splitlines()[0]}" for name, run in MEASURES.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmark",
        description=__doc__,
        epilog="\n".join(["measures:", *summaries]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("measures", nargs="*", metavar="MEASURE", type=str.lower, help="by default, all")
    add(
        "--database",
        action="append",
        metavar="URL",
        help="a server to create bench_* databases on; by default DATABASE_URL, or else sqlite://. "
        "`drain` uses all that are given, and other measures the first that suits them",
    )
    add("--repeat", type=positive(int), default=3, metavar="N", help="rounds; by default 3")
    names = [contender.name for contender in contenders.EVERYONE]
    add("--only", action="append", type=str.lower, choices=names, help="repeatable")
    add("--scale", type=positive(float), default=1, help="multiplies every size and duration")
    add("--smoke", action="store_true", help="ours alone, once, at tiny sizes")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.measures if name not in MEASURES]:
        parser.error(f"no measure is called {unknown[0]}; choose from {', '.join(MEASURES)}")
    if arguments.smoke:
        arguments.only, arguments.repeat, arguments.scale = ["ours"], 1, 0.002
    return arguments


def describe(plan):
    software = [
        f"Python {platform.python_version()}",
        # With the drivers, because psycopg is slower without psycopg-binary.
        *(f"{name} {version}" for name, version in environments.shared_versions().items()),
        *(f"{server.name} {server.version}" for server in plan.servers),
        *(
            contender.requirements[0].replace("==", " ")
            for contender in contenders.EVERYONE
            if contender.requirements and plan.includes(contender)
        ),
    ]
    return f"{', '.join(software)}. Cores: {os.cpu_count()}. Rounds: {plan.repeat}."


def main():
    """Returns 1 if a contender failed to do its work. A missed target only shows in the table."""
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinds, so trials clean up.
    urls = arguments.database or [os.environ.get("DATABASE_URL") or "sqlite://"]
    plan = Plan([Server(url) for url in urls], arguments.repeat, arguments.only, arguments.scale)
    rows, status = [], 0
    try:
        for name in arguments.measures or COMPLETE_RUN:
            print(f"== {name}", file=sys.stderr)
            try:
                figures = (figure for figure in MEASURES[name](plan) if figure.values)
                rows.extend(figure.row(judged=plan.scale >= 1) for figure in figures)
            except TrialError:
                traceback.print_exc()
                rows.append(f"| {name} | | | | | **failed** |")
                status = 1
    finally:
        print(describe(plan), "", report.HEADER, *rows, sep="\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
