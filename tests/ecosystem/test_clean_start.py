"""Real packages that keep state in a process, or that change how it starts."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.manual.guides import Project, files_in

BOTH_WAYS = pytest.mark.parametrize("method", ["fork", "spawn"])


def project_with(folder, jobs, settings="", method="auto"):
    settings = f"CRON_JOBS = {{'START_METHOD': {method!r}, 'MAX_ATTEMPTS': 1}}\n{settings}"
    project = Project(folder / "site").install("django_cron_jobs", "shop")
    return project.add(
        {"shop/jobs.py": f"from django_cron_jobs import job\n{jobs}", "settings.py": settings}
    )


def run(project, *names, migrate=True):
    """Run jobs one after another. Returns their results, and what the worker said."""
    if migrate:
        project.manage("migrate", "django_cron_jobs")
    prelude = "import json; from django_cron_jobs.models import Job;"
    project.manage("shell", "-c", f"{prelude} [Job.objects.enqueue(name) for name in {names}]")
    output = project.manage("runjobs", "--once", "--concurrency=1")
    query = "Job.objects.order_by('id').values_list('status', 'result')"
    rows = json.loads(
        project.manage("shell", "-v0", "-c", f"{prelude} print(json.dumps([*{query}]))")
    )
    assert [status for status, _ in rows[-len(names) :]] == ["completed"] * len(names), output
    return [result for _, result in rows[-len(names) :]], output


TENANT_SETTINGS = """
import os
DATABASES = {{"default": {database} | {{"ENGINE": "django_tenants.postgresql_backend"}}}}
DATABASES["default"]["CONN_MAX_AGE"] = int(os.environ.get("MAX_AGE", 0))
CRON_JOBS["START_METHOD"] = os.environ.get("METHOD", "auto")
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
SHARED_APPS = INSTALLED_APPS = ["django_tenants", *INSTALLED_APPS]
TENANT_APPS = ["django.contrib.contenttypes", "django.contrib.auth"]
TENANT_MODEL, TENANT_DOMAIN_MODEL, TENANT_LIMIT_SET_CALLS = "shop.Customer", "shop.Domain", True
"""
TENANT_MODELS = """
from django_tenants.models import DomainMixin, TenantMixin
class Customer(TenantMixin): pass
class Domain(DomainMixin): pass
"""
TENANT_JOBS = """
from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from django.db import connection
from .models import Customer

@job("switch")
def switch():
    connection.set_tenant(Customer.objects.get())
    Group.objects.get_or_create(name="acme's own")
    return look()

@job("look")
def look():
    return [connection.schema_name, Group.objects.count()]

@job("leave_open")
def leave_open():
    connection.set_autocommit(False)

@job("switch_async")
async def switch_async():
    return await sync_to_async(switch)()

@job("look_async")
async def look_async():
    return await sync_to_async(look)()
"""


def test_no_job_inherits_a_tenant(tmp_path, database):
    project = project_with(tmp_path, TENANT_JOBS, TENANT_SETTINGS.format(database=database))
    project.add({"shop/models.py": TENANT_MODELS}).manage("makemigrations", "shop")
    project.manage("migrate_schemas", "--shared")
    project.manage("shell", "-c", "Customer.objects.create(schema_name='acme')")
    pairs = [
        (switch, look) for switch in ("switch", "switch_async") for look in ("look", "look_async")
    ]

    for method, max_age in ("fork", "0"), ("fork", "600"), ("spawn", "0"), ("spawn", "600"):
        project.env |= {"METHOD": method, "MAX_AGE": max_age}
        results, _ = run(project, *sum(pairs, ()), migrate=False)

        assert results == [["acme", 1], ["public", 0]] * len(pairs)


def test_the_guides_middleware_carries_the_tenant_and_keeps_keys_apart(tmp_path, database):
    jobs = f"""{TENANT_JOBS}
from django_cron_jobs import gather

@job("fan_out")
def fan_out():
    for tenant in Customer.objects.order_by("id"):
        with tenant:
            for _ in "ab":
                family.using(unique_key="same").enqueue()

@job("family")
def family():
    return gather("child", add_group.enqueue).get().result

@job("add_group", atomic=True)
def add_group():
    Group.objects.create(name="once")
    return look()
"""
    middleware = "CRON_JOBS['MIDDLEWARE'] = ['shop.tenancy.TenantMiddleware']"
    project = project_with(tmp_path, jobs, TENANT_SETTINGS.format(database=database) + middleware)
    project.add({"shop/models.py": TENANT_MODELS} | files_in("docs/context.md"))
    project.manage("makemigrations", "shop")
    project.manage("migrate_schemas", "--shared")
    create = "[Customer.objects.create(schema_name=name) for name in ('acme', 'zenith')]"
    project.manage("shell", "-c", f"{create}; from shop.jobs import fan_out; fan_out()")

    project.manage("runjobs", "--once", "--concurrency=1")

    results = "Job.objects.filter(name='family').order_by('id').values_list('result', flat=True)"
    printed = project.manage("shell", "-v0", "-c", f"print(list({results}))")
    assert printed.strip() == "[['acme', 1], ['zenith', 1]]"


def test_the_workers_tenant_outlasts_a_connection_that_is_replaced(tmp_path, database):
    jobs = f"{TENANT_JOBS}connection.set_schema('acme')"
    project = project_with(tmp_path, jobs, TENANT_SETTINGS.format(database=database))
    project.add({"shop/models.py": TENANT_MODELS}).manage("makemigrations", "shop")
    project.manage("migrate_schemas", "--shared")

    results, _ = run(project, "look", "leave_open", "look", migrate=False)

    assert results == [["acme", 0], None, ["acme", 0]]


def test_a_pool_that_was_opened_while_loading_is_shared_with_no_child(tmp_path, database):
    jobs = """
import warnings
from django.db import connection

def backend():
    with warnings.catch_warnings(action="ignore"), connection.cursor() as cursor:
        return cursor.execute("SELECT pg_backend_pid()").fetchone()[0]

while_loading = backend()

@job("query", fresh_process=True)
def query():
    return [backend(), while_loading]
"""
    settings = f"DATABASES = {{'default': {database | {'OPTIONS': {'pool': {'min_size': 1}}}}}}"
    project = project_with(tmp_path, jobs, settings)

    (first, second), output = run(project, "query", "query")

    assert "forked from a template" in output
    assert len({first[0], second[0], first[1]}) == 3


@BOTH_WAYS
def test_django_configurations(tmp_path, method):
    jobs = "from django.conf import settings\njob('flavour')(lambda: settings.FLAVOUR)"
    settings = """
from configurations import Configuration
globals().pop("MAILERS", None)  # It copies the older mail settings, which may not stand beside it.
class Live(Configuration):
    FLAVOUR = "plum"
    locals().update({name: value for name, value in globals().items() if name.isupper()})
"""
    project = project_with(tmp_path, jobs, settings, method)
    manage = project.folder / "manage.py"
    manage.write_text(
        manage.read_text().replace("django.core.management", "configurations.management")
    )
    project.env["DJANGO_CONFIGURATION"] = "Live"

    assert run(project, "flavour")[0] == ["plum"]


@BOTH_WAYS
def test_structlogs_bindings_and_sentrys_user_stay_with_their_job(tmp_path, method):
    settings = """
import sentry_sdk, structlog
from sentry_sdk.transport import Transport

class Keeping(Transport):
    events = []
    def capture_envelope(self, envelope):
        self.events.append(envelope.get_event())

sentry_sdk.init("http://key@127.0.0.1:1/1", transport=Keeping)
sentry_sdk.set_tag("site", "shop")
structlog.contextvars.bind_contextvars(site="shop")
"""
    jobs = """
import sentry_sdk, structlog

@job("bind")
def bind():
    structlog.contextvars.bind_contextvars(customer=7)
    sentry_sdk.set_user({"id": 7})
    sentry_sdk.set_tag("customer", "7")
    return look()

@job("look")
def look():
    sentry_sdk.capture_message("hello")
    event = sentry_sdk.get_client().transport.events[-1]
    return [structlog.contextvars.get_contextvars(), event.get("user"), event["tags"]]
"""
    (bound, after), _ = run(project_with(tmp_path, jobs, settings, method), "bind", "look")

    assert bound[:2] == [{"site": "shop", "customer": 7}, {"id": 7}]
    assert after == [{"site": "shop"}, None, {"site": "shop"}]


@pytest.fixture
def web_server():
    """Keeps connections alive, and keeps what is posted."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            if body := self.rfile.read(int(self.headers.get("Content-Length", 0))):
                server.bodies.append(gzip.decompress(body).decode())
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_sentry_sends_what_a_forked_child_has_captured(tmp_path, web_server):
    dsn = f"http://key@127.0.0.1:{web_server.server_port}/1"
    jobs = """
from sentry_sdk import capture_message
job("tell", fresh_process=True)(lambda: capture_message("hello"))
"""
    project = project_with(tmp_path, jobs, f"import sentry_sdk; sentry_sdk.init({dsn!r})")
    project.env["NO_PROXY"] = "127.0.0.1"

    _, output = run(project, "tell", "tell")

    assert "forked from a template" in output
    assert ['"message":"hello"' in body for body in web_server.bodies] == [True] * 2


@BOTH_WAYS
def test_async_jobs_share_an_httpx_client(tmp_path, web_server, method):
    jobs = f"""
import httpx
client = httpx.AsyncClient(trust_env=False)

@job("fetch")
async def fetch():
    return (await client.get("http://127.0.0.1:{web_server.server_port}/")).status_code
"""
    assert run(project_with(tmp_path, jobs, method=method), *["fetch"] * 3)[0] == [200] * 3


def test_gevents_patches_are_one_clear_error(tmp_path):
    project = project_with(tmp_path, "")
    manage = project.folder / "manage.py"
    manage.write_text(f"from gevent import monkey; monkey.patch_all()\n{manage.read_text()}")

    [error] = project.manage("runjobs", status=1).splitlines()

    assert "gevent has patched the standard library" in error


def test_no_job_inherits_multitenants_tenant_or_crums_user(tmp_path):
    jobs = """
import os, types
from django_multitenant.utils import get_current_tenant, set_current_tenant

@job("switch")
def switch():
    import crum  # Late, as in a function that avoids a circular import.
    set_current_tenant("acme")
    crum.set_current_user(types.SimpleNamespace(name="ada"))
    return look()

@job("switch_tenant")
def switch_tenant():
    set_current_tenant("acme")
    return os.getpid()

@job("tenant")
def tenant():
    return [get_current_tenant(), os.getpid()]

@job("look")
def look():
    import crum
    return [get_current_tenant(), getattr(crum.get_current_user(), "name", None)]
"""
    project = project_with(tmp_path, jobs)

    (pid, tenant, *rest), _ = run(project, "switch_tenant", "tenant", *["switch", "look"] * 2)

    assert tenant == [None, pid]
    assert rest == [["acme", "ada"], [None, None]] * 2


def test_a_modules_async_pool_works_in_every_job(tmp_path, postgresql):
    jobs = f"""
from psycopg_pool import AsyncConnectionPool
pool = AsyncConnectionPool({postgresql!r}, min_size=1, open=False, timeout=10)

@job("query")
async def query():
    await pool.open()
    async with pool.connection() as connection:
        await connection.close()  # The pool's background task has to replace it.
    return True
"""
    assert run(project_with(tmp_path, jobs), *["query"] * 3)[0] == [True] * 3


def test_a_job_that_applies_gevents_patches_leaves_none_to_the_next(tmp_path):
    jobs = """
import socket
from gevent import monkey
job("patch")(lambda: monkey.patch_all(signal=False) and None)
job("look")(lambda: socket.socket.__module__)
"""
    assert run(project_with(tmp_path, jobs), "patch", "look")[0] == [None, "socket"]
