import os
import signal
import socket
import sys
import textwrap
import threading
from contextlib import ExitStack

import django
import pytest
from django.contrib.auth.models import Permission, User
from django.db import connections, transaction
from django.test import TransactionTestCase

from django_cron_jobs.cron import calendars
from django_cron_jobs.engine.schedules import definitions
from django_cron_jobs.handlers import discovery, registry
from tests import rows

from .fleet import Fleet
from .schedules import at
from .shop import APPS_WITH_SHOP, SHOP

# The tests start hundreds of processes, which would each compile the package afresh.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A shell starts background commands with Ctrl-C ignored, which those processes would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def _empty_the_tables(test):
    """In place of Django's flush, which takes a quarter of a second on a server."""
    kept = {"auth_permission", "django_content_type"}
    for alias in test._databases_names(include_mirrors=False):
        database = connections[alias]
        tables = set(database.introspection.django_table_names(only_existing=True)) - kept
        with (
            database.constraint_checks_disabled(),
            transaction.atomic(alias),
            database.cursor() as cursor,
        ):
            for table in tables:
                cursor.execute(f"DELETE FROM {database.ops.quote_name(table)}")


TransactionTestCase._fixture_teardown = _empty_the_tables


@pytest.fixture(autouse=True)
def _isolated_registry(monkeypatch):
    """Whatever a test registers or declares goes when it ends."""
    monkeypatch.setattr(registry, "handlers", dict(registry.handlers))
    monkeypatch.setattr(calendars, "registered", {})
    monkeypatch.setattr(definitions, "declared", dict(definitions.declared))
    monkeypatch.setattr(definitions, "declared_twice", set())


@pytest.fixture(autouse=True)
def _no_mail_outlasts_its_test():
    """An alert's mail thread writes to the database, where it could lock the next test out."""
    earlier = set(threading.enumerate())
    yield
    for thread in set(threading.enumerate()) - earlier:
        if thread.name == "cron-jobs-mail":
            thread.join(2)


@pytest.fixture(autouse=True)
def _ledger_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("SANDBOX_FOLDER", str(tmp_path))


@pytest.fixture
def fleet(transactional_db, tmp_path):
    fleet = Fleet(tmp_path)
    yield fleet
    fleet.close()


@pytest.fixture
def install_shop(settings):
    """Installs the shop app, and imports it afresh so that this test's registry has it."""

    def install():
        for module in "jobs", "tasks", "urls":
            sys.modules.pop(f"{SHOP}.{module}", None)
        settings.INSTALLED_APPS = APPS_WITH_SHOP

    return install


@pytest.fixture
def make_app(tmp_path, monkeypatch):
    """Writes an app from {path: source}, importable until the test ends."""
    names = []
    monkeypatch.setattr(discovery, "passed_over", {})

    def make(name, files, folder="project"):
        names.append(name)
        for path, source in {"__init__.py": "", **files}.items():
            file = tmp_path / folder / name / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(tmp_path / folder)
        return name

    yield make
    for module in [module for module in sys.modules if module.partition(".")[0] in names]:
        del sys.modules[module]


@pytest.fixture
def staff(db):
    """Makes a staff user with the named permissions."""

    def make(*codenames, is_staff=True):
        user = User.objects.create(username=f"user-{User.objects.count()}", is_staff=is_staff)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        return user

    return make


@pytest.fixture
def closed_port():
    """Bound, so that nobody else takes it, and never listening."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture
def cut_database(transactional_db, closed_port, tmp_path):
    """Call it to point this thread at a database that cannot be reached."""
    working = connections["default"]

    def cut(**changes):
        broken = connections["default"] = working.copy()
        broken.settings_dict |= {"NAME": f"{tmp_path}/gone/db", "PORT": closed_port} | changes
        if broken.vendor == "postgresql":
            broken.settings_dict["NAME"] = "gone"

    yield cut
    connections["default"] = working


@pytest.fixture
def listen():
    """Connects a receiver to a signal, and returns the list of what it is sent."""
    with ExitStack() as stack:

        def connect(signal, receiver=None):
            heard = []
            receiver = receiver or (lambda **arguments: heard.append(arguments))
            signal.connect(receiver, weak=False)
            stack.callback(signal.disconnect, receiver)
            return heard

        yield connect


@pytest.fixture
def admins(settings):
    """Somebody to mail, whose mails land in `mail.outbox`."""
    if django.VERSION >= (6, 1):
        settings.MAILERS = {"default": {"BACKEND": "django.core.mail.backends.locmem.EmailBackend"}}
    settings.ADMINS = rows.ADMINS


@pytest.fixture
def clock(db, time_machine):
    """A database, and a clock that stands at 08:00 until it is moved."""
    time_machine.move_to(at("08:00"), tick=False)
    return time_machine
