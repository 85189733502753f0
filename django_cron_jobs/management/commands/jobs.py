from argparse import Namespace
from typing import Any

from django import db
from django.core.exceptions import ImproperlyConfigured, ObjectDoesNotExist
from django.core.management import BaseCommand, CommandParser, call_command, load_command_class

from ...cli import grammar
from ...cli.console import Console, Exit
from ...db.transactions import autocommitting
from ...engine.conflict import JobConflict
from ...exceptions import InvalidInputError
from ...models.job import jobs_db


class Command(BaseCommand):
    help = "Look at schedules, jobs, dead letters and health, and act on them."
    requires_system_checks = ()  # Checks would slow a health probe, and could block a repair.

    def add_arguments(self, parser: CommandParser) -> None:
        grammar.add_subcommands(parser)

    def run_from_argv(self, argv: list[str]) -> None:
        self._called_from_command_line = True
        options = self.create_parser(*argv[:2]).parse_args(argv[2:])
        if options.subcommand != "run":
            super().run_from_argv(argv)
            return
        before = argv[2 : len(argv) - len(options.runjobs_arguments) - 1]
        _runjobs().run_from_argv([argv[0], "jobs run", *before, *options.runjobs_arguments])

    def handle(self, **options: Any) -> None:
        if options["subcommand"] == "run":  # Reached only through call_command.
            shared = {key: options[key] for key in ("stdout", "stderr") if key in options}
            verbosity = f"--verbosity={options['verbosity']}"
            call_command(_runjobs(), verbosity, *options["runjobs_arguments"], **shared)
            return
        console = Console(
            self.stdout, self.stderr, as_json=options["json"], verbosity=options["verbosity"]
        )
        try:
            with autocommitting(jobs_db()):
                options["action"](console, Namespace(**options))
        except (ImproperlyConfigured, InvalidInputError, ObjectDoesNotExist) as error:
            raise Exit.BAD_INPUT.because(error) from error
        except JobConflict as conflict:
            raise Exit.REFUSED.because(conflict) from conflict
        except db.Error as error:
            cause = " ".join(str(error).split())
            advice = "Is it running, and has `manage.py migrate` been run?"
            raise Exit.NO_DATABASE.because(f"The database says: {cause}. {advice}") from error


def _runjobs() -> BaseCommand:
    """This package's `runjobs`, even if another app has a command of that name."""
    return load_command_class("django_cron_jobs", "runjobs")
