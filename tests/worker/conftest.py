import os
from urllib.parse import urlsplit

import dj_database_url
import pytest
from django.core.management import call_command
from django.db import connection

from tests.proxy import Proxy
from tests.servers import server_class


@pytest.fixture
def start_method():
    """The default, which forks on Linux. `support.both_start_methods` overrides it."""
    return "auto"


@pytest.fixture
def fleet(fleet, start_method):
    fleet.cron_jobs["START_METHOD"] = start_method
    return fleet


@pytest.fixture
def database_url(fleet):
    url = urlsplit(os.environ["DATABASE_URL"])
    return url._replace(path=connection.settings_dict["NAME"]).geturl()


@pytest.fixture
def proxy(database_url):
    with Proxy(database_url) as proxy:
        yield proxy


@pytest.fixture
def own_server(database_url, request):
    """A throwaway server, which stands in for the test database while the test lasts."""
    usual = dict(connection.settings_dict)
    with server_class(database_url)(**getattr(request, "param", {})) as server:
        address = dj_database_url.parse(server.url)
        connection.close()
        connection.settings_dict.update(
            {key: address[key] for key in ("NAME", "USER", "PASSWORD", "HOST", "PORT")}
        )
        try:
            call_command("migrate", "django_cron_jobs", verbosity=0)
            yield server
        finally:
            connection.close()
            connection.settings_dict.update(usual)
