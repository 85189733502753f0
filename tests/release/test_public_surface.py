"""What promised.py pins is what the code has, and what the reference says."""

import inspect
import io
import json
import logging
import pkgutil
import re
from argparse import SUPPRESS, _SubParsersAction
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

import django
import pytest
from django.contrib.auth.models import User
from django.core import checks
from django.core.management import BaseCommand, CommandError, call_command, load_command_class
from django.dispatch import Signal
from django.urls import get_resolver, reverse

import django_cron_jobs
from django_cron_jobs import health, registration, signals
from django_cron_jobs.cli.console import Exit
from django_cron_jobs.handlers import options, registry
from django_cron_jobs.models import Job, JobAttempt, JobSchedule, Worker
from django_cron_jobs.monitoring.checks import CHECKS
from django_cron_jobs.testing import drain
from django_cron_jobs.util import conf
from tests.fleet import ROOT

from . import history, promised

PAGES = ["reference.md", "api.md", "command-line.md", "monitoring.md", "testing.md"]


def find(name):
    if name.startswith("backend") and django.VERSION < (6, 0):
        pytest.skip("django.tasks came with Django 6.0")
    return pkgutil.resolve_name(f"django_cron_jobs.{name}".rstrip("."))


def as_sets(table):
    return {key: set(words.split()) for key, words in table.items()}


def spelled(function):
    """Its signature, without the annotations and the names that a caller never writes."""
    words = []
    for place, each in enumerate(inspect.signature(function).parameters.values(), 1):
        name = f"_{place}" if each.kind == each.POSITIONAL_ONLY else each.name
        if each.kind == each.VAR_KEYWORD and name != "kwargs":
            name = "options"
        words.append(each.replace(name=name, annotation=each.empty))
    return str(inspect.Signature(words))


def in_the_source(pattern):
    files = Path(django_cron_jobs.__file__).parent.rglob("*.py")
    return {found for file in files for found in re.findall(pattern, file.read_text())}


@pytest.fixture
def site(db, time_machine):
    """The ids of history.py's jobs by their unique keys, while its worker is alive."""
    history.write()
    time_machine.move_to(Worker.objects.get(state="running").heartbeat_at, tick=False)
    return dict(Job.objects.exclude(unique_key=None).values_list("unique_key", "id"))


def test_modules_export_the_promised_names():
    assert {name: set(find(name).__all__) for name in promised.EXPORTS} == as_sets(promised.EXPORTS)


def test_signatures_and_their_defaults_are_as_promised():
    assert {name: spelled(find(name)) for name in promised.SIGNATURES} == promised.SIGNATURES


def test_the_managers_add_only_the_promised_methods():
    def added(model):
        methods = {name for name in dir(model.objects) if not name.startswith("_")}
        return methods - set(dir(User.objects))

    promised_for = {"Job": set(), "JobSchedule": set()}
    for name in promised.SIGNATURES:
        if found := re.fullmatch(r"models\.(\w+)\.objects\.(\w+)", name):
            promised_for["JobSchedule" if found[1] == "JobSchedule" else "Job"].add(found[2])
    assert {model.__name__: added(model) for model in (Job, JobSchedule)} == promised_for


def test_a_handler_has_the_promised_methods_and_options():
    handler = django_cron_jobs.job("promised")(lambda: None)
    for owner in handler, handler.using():
        methods = {name: spelled(getattr(owner, name)) for name in promised.HANDLER_METHODS}
        assert methods == promised.HANDLER_METHODS
    assert vars(registry.resolve_options("promised")) == promised.OPTIONS | promised.HANDLER_OPTIONS
    assert options.OPTIONS.keys() == {
        *promised.OPTIONS,
        *promised.HANDLER_OPTIONS,
        *promised.HANDLER_OBJECTS.split(),
    }
    taken = {*promised.OPTIONS, *promised.USING_ALSO_TAKES.split()}
    assert registration.EnqueueOptions.__optional_keys__ == taken


@pytest.mark.parametrize(("name", "base"), promised.BASE_CLASSES.items())
def test_a_class_keeps_its_base(name, base):
    assert base in [each.__name__ for each in find(name).__mro__[1:]]


def test_objects_have_the_promised_attributes(db):
    runs = []
    job = django_cron_jobs.job("promised")(lambda: runs.append(find("current_job")())).enqueue()
    drain(raise_errors=True)
    objects = {
        "JobSchedule": JobSchedule.objects.upsert("daily", job_name="echo", cron="@daily"),
        "Job": job,
        "JobAttempt": job.history.get(),
        "current_job()": runs[0],
        "health.check()": health.check(),
        "JobConflict": find("JobConflict")(job),
        "JobStopped": find("JobStopped")("timeout"),
        "InvalidInputError": find("InvalidInputError")("cron", "it is empty."),
    }
    for kind, names in as_sets(promised.ATTRIBUTES).items():
        assert {name for name in names if not hasattr(objects[kind], name)} == set(), kind


def test_statuses_and_other_values_are_as_promised():
    assert as_sets(promised.VALUES) == {
        "status": set(Job.Status.values),
        "outcome": set(JobAttempt.Outcome.values),
        "missed_run_policy": set(JobSchedule.MissedRunPolicy.values),
        "on_day_off": set(JobSchedule.OnDayOff.values),
        "worker state": set(Worker.State.values),
        "health": set(health.Health),
        "health reason": set(health.Kind),
        "alert kind": {check.kind for check in CHECKS if check.alert},
    }
    for member in *Job.Status, *JobAttempt.Outcome:
        assert member.name == member.value.upper()


def test_settings_and_their_defaults_are_as_promised(settings):
    defaults = conf.Settings()
    assert {key.upper(): value for key, value in asdict(defaults).items()} == promised.SETTINGS
    settings.CRON_JOBS = promised.SETTINGS | {"MAX_ATTEMPTS": 7}
    assert conf.settings().max_attempts == 7


def flags(parser):
    djangos = BaseCommand().create_parser("manage.py", "")._option_string_actions
    return {
        flag: action.default
        for flag, action in parser._option_string_actions.items()
        if flag not in djangos and action.help != SUPPRESS
    }


def subcommands(parser, *above):
    for action in parser._actions:
        for name, each in action.choices.items() if isinstance(action, _SubParsersAction) else ():
            yield " ".join([*above, name]), each
            yield from subcommands(each, *above, name)


def test_commands_have_the_promised_flags_and_exit_statuses():
    runjobs, jobs = (
        load_command_class("django_cron_jobs", name).create_parser("manage.py", name)
        for name in ("runjobs", "jobs")
    )
    assert flags(runjobs) == promised.RUNJOBS
    assert {name: flags(parser) for name, parser in subcommands(jobs)} == promised.SUBCOMMANDS
    assert {status.name: status.value for status in Exit} == promised.EXIT_STATUSES


def test_routes_have_the_promised_names_paths_and_methods(client):
    named = {each.name for each in get_resolver("django_cron_jobs.urls").url_patterns} - {None}
    assert named == promised.ROUTES.keys()
    for name, (methods, path) in promised.ROUTES.items():
        captured = {"name": "7"} if "<name>" in path else {"job_id": 7} if "<id>" in path else {}
        url = reverse(f"django_cron_jobs:{name}", kwargs=captured)
        assert url == "/cron/" + re.sub("<.*>", "7", path)
        assert client.put(url)["Allow"] == methods


def test_lists_take_the_promised_parameters(admin_client):
    examples = {"status": "failed", "from": "1h", "to": "2h"}
    for path, names in as_sets(promised.PARAMETERS).items():
        for name in names:
            answer = admin_client.get(f"/cron/{path}", {name: examples.get(name, 1)})
            assert answer.status_code == 200, answer.json()


def test_json_documents_have_the_promised_fields(site, admin_client):
    def ask(question):
        first, *rest = question.format(**site).split()
        if first != "jobs":
            return admin_client.generic(first, f"/cron/{rest[0]}").json()
        stdout = io.StringIO()
        with suppress(CommandError):  # A refusal, or bad health, still has its document.
            call_command("jobs", *rest, "--json", stdout=stdout, stderr=io.StringIO())
        return json.loads(stdout.getvalue())

    Job.objects.enqueue("echo", unique_key="dead")  # Blocks that dead letter's replay.
    found = {}
    for key in promised.DOCUMENTS:
        question, _, part = key.partition(" > ")
        document = ask(question)[part] if part else ask(question)
        found[key] = set(document[0] if isinstance(document, list) else document)
    assert found == as_sets(promised.DOCUMENTS)


def cause_every_event():
    history.write()
    Job.objects.enqueue("fail", max_attempts=2, retry_delay=0)
    Job.objects.enqueue("echo")
    drain()


def test_signals_send_the_promised_arguments(db, request):
    sent = {}

    def note(name, signal, sender, **arguments):
        sent[name] = set(arguments)

    for name, signal in vars(signals).items():
        if isinstance(signal, Signal):
            sent[name], receiver = None, partial(note, name)
            signal.connect(receiver)
            request.addfinalizer(partial(signal.disconnect, receiver))
    cause_every_event()
    # These take a real worker: see test_signals.py and ecosystem/test_tracing.py.
    sent["worker_started"] = sent["child_started"] = set()
    assert sent == as_sets(promised.SIGNALS)


def test_loggers_have_the_promised_names_and_extra_fields(db, caplog):
    extras = {name: set() for name in in_the_source(r'get_logger\("(\w+)"\)')}
    usual = {*vars(logging.makeLogRecord({})), "message", "asctime"}
    with caplog.at_level(logging.DEBUG, "django_cron_jobs"):
        cause_every_event()
    for record in caplog.records:
        extras[record.name.removeprefix("django_cron_jobs.")] |= vars(record).keys() - usual
    assert extras == as_sets(promised.LOGGERS)


def test_checks_have_the_promised_ids_and_tag():
    assert in_the_source(r'"django_cron_jobs\.([A-Z]\d{3})"') == set(promised.CHECKS.split())
    assert checks.tag_exists(promised.CHECK_TAG)


def promised_words():
    for table in promised.EXPORTS, promised.ATTRIBUTES, promised.VALUES, promised.DOCUMENTS:
        yield from " ".join(table.values()).split()
    for table in promised.SIGNALS, promised.LOGGERS, promised.PARAMETERS:
        yield from " ".join([*table, *table.values()]).replace("/", "").split()
    for name, signature in (promised.SIGNATURES | promised.CELERY_SIGNATURES).items():
        yield from name.split(".")
        yield from set(re.findall(r"[(* ]([a-z]\w*)", signature)) - {"self"}
    for name in promised.BASE_CLASSES:
        yield from name.split(".")
    for subcommand, its_flags in promised.SUBCOMMANDS.items():
        yield from (*subcommand.split(), *its_flags)
    yield from (*promised.HANDLER_METHODS, *promised.OPTIONS, *promised.USING_ALSO_TAKES.split())
    yield from promised.HANDLER_OPTIONS
    yield from (*promised.SETTINGS, *promised.RUNJOBS, *promised.CHECKS.split(), promised.CHECK_TAG)


def test_the_reference_mentions_everything_that_is_promised():
    text = "\n".join((ROOT / "docs" / page).read_text() for page in PAGES)
    code = " ".join(re.findall(r"`([^`\n]+)`", text))
    assert set(promised_words()) - set(re.findall(r"[\w-]+", code)) == set()
    for name, (methods, path) in promised.ROUTES.items():
        for method in methods.split(", "):
            assert re.search(rf"^\| `{method} {path}` .*`{name}` \|$", text, re.MULTILINE), path
    for status in promised.EXIT_STATUSES.values():
        assert f"\n| {status} |" in text
