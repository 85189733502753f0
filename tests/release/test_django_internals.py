"""What we use of Django that its documentation does not promise.

When one of these fails, Django has changed that part: the test names what relies on it.
"""

import inspect
import pkgutil
from unittest import mock

import django
import pytest
from django.contrib import admin
from django.core.management import BaseCommand
from django.db import connections, transaction
from django.dispatch import Signal
from django.middleware.csrf import CsrfViewMiddleware
from django.test import RequestFactory

from django_cron_jobs.models import Job

CONNECTION = "django.db.backends.base.base.BaseDatabaseWrapper"
CHANGE_LIST = "django.contrib.admin.views.main.ChangeList"
# Each function, the parameters with which it must begin, and the module that needs it.
FUNCTIONS = [
    (f"{CONNECTION}.copy", "self", "worker/database.py"),
    (f"{CONNECTION}.close_if_unusable_or_obsolete", "self", "worker/pool/"),
    (f"{CONNECTION}.savepoint_commit", "self sid", "handlers/in_a_test.py"),
    (f"{CONNECTION}.savepoint_rollback", "self sid", "handlers/in_a_test.py"),
    (f"{CONNECTION}.set_rollback", "self rollback", "handlers/in_a_test.py"),
    ("django.db.transaction.mark_for_rollback_on_error", "using", "db/bulk.py"),
    ("django.db.models.Field.db_parameters", "self connection", "models/fields.py"),
    ("django.db.models.lookups.IExact.get_rhs_op", "self connection rhs", "db/dialects/mysql.py"),
    (
        "django.db.backends.base.operations.BaseDatabaseOperations.adapt_json_value",
        "self value encoder",
        "models/fields.py",
    ),
    (
        "django.db.migrations.executor.MigrationExecutor.migration_plan",
        "self targets",
        "maintenance/deploys.py",
    ),
    (
        "django.views.debug.SafeExceptionReporterFilter.cleanse_setting",
        "self key value",
        "core/masking.py",
    ),
    (
        "django.contrib.admin.models.LogEntryManager.log_actions",
        "self user_id queryset action_flag change_message",
        "admin/base.py",
    ),
    (f"{CHANGE_LIST}.get_results", "self request", "admin/paging.py"),
    (f"{CHANGE_LIST}.get_queryset", "self request exclude_parameters", "admin/jobs/changelist.py"),
    (f"{CHANGE_LIST}.get_query_string", "self new_params remove", "admin/jobs/changelist.py"),
    ("django.utils.autoreload.get_child_arguments", "", "management/reloading.py"),
    ("django.utils.autoreload.get_reloader", "", "management/reloading.py"),
    ("django.utils.autoreload.StatReloader.tick", "self", "management/reloading.py"),
    (
        "django.utils.autoreload.BaseReloader.notify_file_changed",
        "self path",
        "management/reloading.py",
    ),
]
if django.VERSION >= (6, 0):
    FUNCTIONS += [("django.utils.json.normalize_json", "obj", "backend/")]


@pytest.mark.parametrize(("path", "parameters", "user"), FUNCTIONS)
def test_a_function_keeps_its_parameters(path, parameters, user):
    found = list(inspect.signature(pkgutil.resolve_name(path)).parameters)
    assert found[: len(parameters.split())] == parameters.split(), f"{user} calls it"


@pytest.mark.parametrize(
    "name",
    [
        *("autocommit", "ensure_connection", "execute_wrappers", "in_atomic_block"),
        *("inc_thread_sharing", "queries_log", "timezone_name", "wrap_database_errors"),
    ],
)
def test_a_connection_keeps_an_attribute(name):
    assert hasattr(connections["default"], name), "db/ and worker/ read it"


def test_signal_log_robust_failure_is_what_send_robust_logs_through():
    signal, receiver = Signal(), lambda **kwargs: 1 / 0
    signal.connect(receiver)
    with mock.patch.object(Signal, "_log_robust_failure") as log:
        [(_, error)] = signal.send_robust(None)
    assert log.mock_calls == [mock.call(receiver, error)], "signals.py overrides it"


def test_csrf_view_middleware_reject_is_what_refuses_a_request():
    with mock.patch.object(CsrfViewMiddleware, "_reject") as reject:
        CsrfViewMiddleware(print).process_view(request := RequestFactory().post("/"), print, (), {})
    assert reject.mock_calls == [mock.call(request, mock.ANY)], "api/access.py overrides it"


def test_base_command_called_from_command_line_tells_a_shell_from_call_command():
    command = BaseCommand()
    before = command._called_from_command_line
    with mock.patch.object(command, "execute"), mock.patch("django.db.connections.close_all"):
        command.run_from_argv(["manage.py", "any"])
    assert (before, command._called_from_command_line) == (False, True), "management/ reads it"


def test_sqlites_connection_has_a_transaction_mode():
    from django.db.backends.sqlite3.base import DatabaseWrapper

    assert "self.transaction_mode" in inspect.getsource(DatabaseWrapper), "db/ sets it"


def test_queryset_db_holds_the_alias_that_using_chose():
    assert (Job.objects.all()._db, Job.objects.using("x")._db) == (None, "x"), "db/ reads it"


def test_a_query_keeps_its_order_and_its_slice():
    query = Job.objects.order_by("-id")[2:5].query
    assert (query.order_by, query.low_mark, query.high_mark) == (("-id",), 2, 5), (
        "admin/ reads them"
    )


def test_run_on_commit_lists_each_hook_with_whether_it_is_robust(db):
    transaction.on_commit(print, robust=True)
    assert connections["default"].run_on_commit[-1][1:] == (print, True), "The test kit runs them"


def test_an_admin_view_knows_its_site():
    views = [
        each.callback for each in admin.site.get_urls() if getattr(each, "name", "") == "app_list"
    ]
    views.append(admin.site.get_model_admin(Job).get_urls()[-2].callback.model_admin)
    assert [view.admin_site.name for view in views] == ["admin"] * 2, "admin/access.py reads it"


@pytest.mark.skipif(django.VERSION < (6, 0), reason="django.tasks came with Django 6.0")
def test_task_result_return_value_is_kept_in_a_private_field():
    from django.tasks import TaskResult

    assert "_return_value" in TaskResult.__dataclass_fields__, "backend/results.py sets it"
