"""Ending the SQL of a child that has gone. A server may otherwise finish it, and commit it."""

import threading
from collections.abc import Iterable
from contextlib import closing

from django import db

from ...db.dialects import dialect_of
from ...util import logs
from ..database import private_connection
from .channel import Connected

logger = logs.get_logger("worker")


def end(sessions: Iterable[Connected]) -> threading.Thread:
    """Returns the thread that does it, since the dispatcher must not wait on the database."""
    thread = threading.Thread(
        target=_end, args=[list(sessions)], name="cron-jobs-kill", daemon=True
    )
    thread.start()
    return thread


def _end(sessions: list[Connected]) -> None:
    for alias in {each.alias for each in sessions}:
        try:
            with closing(private_connection(alias)) as connection:
                for each in sessions:
                    if each.alias == alias and each.session:
                        dialect_of(connection).end_session(each.session)
        except db.Error as error:
            logger.warning("A stopped job's statement on %s may still run: %s", alias, error)
