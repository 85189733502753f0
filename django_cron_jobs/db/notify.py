"""On PostgreSQL, wake idle workers when a transaction that adds work commits."""

from django.db import connections

from ..core import conf

CHANNEL = "django_cron_jobs"


def is_available(alias: str) -> bool:
    return connections[alias].vendor == "postgresql" and conf.settings().notify


def send(alias: str) -> None:
    if is_available(alias):
        with connections[alias].cursor() as cursor:
            cursor.execute(f"NOTIFY {CHANNEL}")


def returning_id(alias: str) -> str:
    """The end of an INSERT that also notifies, so that an enqueue stays one statement."""
    return f"RETURNING id, pg_notify('{CHANNEL}', '')" if is_available(alias) else "RETURNING id"
