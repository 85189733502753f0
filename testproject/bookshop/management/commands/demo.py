import io
import os
import secrets
import signal
from contextlib import redirect_stderr, redirect_stdout
from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.contrib.auth.models import Permission, User
from django.contrib.contenttypes.models import ContentType
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.handlers.wsgi import WSGIHandler
from django.core.management import BaseCommand, CommandError, CommandParser, call_command
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.db import connections
from django.utils import timezone

from django_cron_jobs import testing
from django_cron_jobs.models import Job, JobSchedule

from ...history import run_last_month
from ...jobs import charge, reprice_catalogue, send_newsletter

SLOW_SCHEDULES = ["sync-stock", "export-accounts", "clear-sessions"]
RARE_SCHEDULES = [
    "nightly-sales-report",
    "import-catalogue",
    "back-up",
    "pay-suppliers",
    "close-the-month",
]
READERS = [{"address": f"reader{n}@example.{'com' if n % 4 else 'invalid'}"} for n in range(12)]
INVOICES = [{"account_id": 7 if n % 6 else n, "amount": Decimal("9.90") * n} for n in range(1, 31)]


def serve_in_a_process(server: ThreadedWSGIServer) -> int:
    """Not in a thread, as a worker that has threads or sockets cannot fork its children."""
    connections.close_all()
    parent = os.getpid()
    if not (pid := os.fork()):
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        server.timeout = 1
        while os.getppid() == parent:
            server.handle_request()
        os._exit(0)
    return pid


class Command(BaseCommand):
    help = "Run the bookshop on this machine, beside a worker, until Ctrl-C."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--port", type=int, default=8000, help="0 picks a free one.")

    def handle(self, port: int, **options: Any) -> None:
        try:
            with self.listen(port) as server:
                call_command("migrate", verbosity=0)
                if not Job.objects.exists():
                    self.replay_the_past()
                    charge.enqueue_many(INVOICES)
                self.welcome(f"http://127.0.0.1:{server.server_port}")
                site = serve_in_a_process(server)
            try:
                call_command("runjobs", concurrency=3)
            finally:
                os.kill(site, signal.SIGKILL)
                os.waitpid(site, 0)
        except KeyboardInterrupt:
            pass  # Ctrl-C came before the worker had installed its signal handlers.

    def listen(self, port: int) -> ThreadedWSGIServer:
        try:
            server = ThreadedWSGIServer(("127.0.0.1", port), WSGIRequestHandler)
        except OSError as error:
            raise CommandError(f"Cannot use port {port}: {error.strerror}. Try --port.") from None
        server.set_app(StaticFilesHandler(WSGIHandler()))
        return server

    def replay_the_past(self) -> None:
        """Really run a month of the rare jobs and a day of others, so that there is a history."""
        now = timezone.now()
        latest = now.replace(minute=now.minute // 30 * 30, second=0, microsecond=0)
        times = [latest - timedelta(minutes=30 * steps) for steps in range(48, -1, -1)]
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            run_last_month(RARE_SCHEDULES)
            testing.load_schedules(*SLOW_SCHEDULES, now=times[0])
            for instant in times:
                if instant == times[30]:
                    send_newsletter.using(run_at=instant).enqueue_many(READERS)
                while instant < now and testing.tick(instant).retried:
                    instant += timedelta(minutes=1)
        for schedule in JobSchedule.objects.exclude(name__in=SLOW_SCHEDULES):
            JobSchedule.objects.set_enabled(schedule.name, True)
        reprice_catalogue.enqueue()

    def welcome(self, url: str) -> None:
        password = secrets.token_hex(6)
        admin, _ = User.objects.get_or_create(username="admin", is_staff=True, is_superuser=True)
        support, _ = User.objects.get_or_create(username="support", is_staff=True)
        # A real shop would list this in the `Meta.permissions` of its model for orders.
        orders, _ = ContentType.objects.get_or_create(app_label="bookshop", model="order")
        refunds, _ = Permission.objects.get_or_create(
            codename="refund_order", content_type=orders, name="Can refund an order"
        )
        support.user_permissions.add(refunds)
        admin.set_password(password)
        support.password = admin.password
        User.objects.bulk_update([admin, support], ["password"])
        self.stdout.write(
            f"Shop       {url}/\n"
            f"Dashboard  {url}/admin/django_cron_jobs/\n"
            f"Log in     username: admin  password: {password}\n"
            "           The user support has that password too, and may only run refunds.\n"
            "Ctrl-C stops everything.\n\n",
            self.style.SUCCESS,
        )
