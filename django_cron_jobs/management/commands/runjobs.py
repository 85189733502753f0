import sys
from contextlib import closing, suppress
from importlib.util import find_spec
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser

from ...exceptions import InvalidInputError
from ...util import logs, values
from ...util.text import tidy

DEFAULT_CONCURRENCY = 4


class Command(BaseCommand):
    help = "Fire due schedules and run jobs, until SIGTERM or Ctrl-C."
    _called_from_command_line: bool

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--concurrency",
            type=int,
            default=DEFAULT_CONCURRENCY,
            metavar="N",
            help="The most jobs that run at once, each in its own process (default: %(default)s).",
        )
        parser.add_argument(
            "--queue",
            action="append",
            metavar="Q",
            help="Run only this queue's jobs. Repeat it for more (default: every queue).",
        )
        lifetime = parser.add_mutually_exclusive_group()
        lifetime.add_argument(
            "--once", action="store_true", help="Fire once, run what is due, and exit."
        )
        lifetime.add_argument(
            "--reload", action="store_true", help="Restart when the code changes. For development."
        )

    def get_check_kwargs(self, options: dict[str, Any]) -> dict[Any, Any]:
        # Django 6.1's checks would connect, and a worker must be able to start during an outage.
        return super().get_check_kwargs(options) | {"databases": []}

    def execute(self, *args: Any, **options: Any) -> Any:
        if not find_spec("fcntl"):
            raise CommandError(
                "A worker needs Linux, macOS or another POSIX system. On Windows, run it in WSL "
                "or a container. Enqueuing, the admin and the test kit work here as they are."
            )
        from ...worker.pool import spawning  # These modules need POSIX.
        from ...worker.wakeup import StopRequests

        if spawning.is_child():
            spawning.become_child()
        self.stop_requests = StopRequests()
        with self.stop_requests.from_signals(then_ignore=self._called_from_command_line):
            try:
                return super().execute(*args, **options)
            except (BlockingIOError, RuntimeError) as error:
                if not (isinstance(error, BlockingIOError) or "start new thread" in str(error)):
                    raise
                raise CommandError(
                    f"The worker cannot start a thread or a process: {error}. Raise the limit on "
                    "them (ulimit -u, TasksMax or a container's pids limit), or add memory."
                ) from None

    def handle(self, **options: Any) -> None:
        from ...worker.pool import start_method
        from ...worker.supervisor import Supervisor
        from .. import reloading

        try:
            concurrency = values.integer("--concurrency", options["concurrency"], minimum=1)
            typed = options["queue"] or []
            # Keep each name as typed too, because a stored name may contain an invisible character.
            queues = sorted({values.name("--queue", name) for name in (*typed, *map(tidy, typed))})
        except InvalidInputError as error:
            raise CommandError(error) from None
        if options["reload"] and not reloading.is_watched():
            reloading.Watcher(self.stop_requests, self.echo).run()
            return
        # Spawned children rerun sys.argv, which is safe only if it does nothing but start a worker.
        is_the_command = self._called_from_command_line and {"runjobs", "jobs"} & {*sys.argv[1:2]}
        template = start_method.choose(concurrency, from_command_line=bool(is_the_command))
        if options["reload"]:
            reloading.read_stop_requests(self.stop_requests)
        with closing(template), logs.worker_console(options["verbosity"]):
            Supervisor(
                concurrency=concurrency,
                queues=queues,
                once=options["once"],
                template=template,
                stop_requests=self.stop_requests,
                echo=self.echo,
            ).run()

    def echo(self, text: str) -> None:
        with suppress(OSError, UnicodeError):  # A console that has gone must not stop the jobs.
            self.stdout.write(text, ending="")
            self.stdout.flush()
