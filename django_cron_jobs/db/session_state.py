"""Telling SQL that only reads and writes rows from SQL that may leave state in its session.

No statement resets a session on every database, so a connection that ran such SQL is closed.
A statement that is not known to be harmless counts, since that costs only a new connection.
"""

import re

from django.db import models
from django.db.models import functions

_PLAIN = re.compile(
    r"[\s(]*(?:select|insert|update|delete|with|begin|commit|savepoint|release|rollback|notify)\b"
)
# A second statement, a variable of MySQL's, or PostgreSQL's SELECT INTO TEMP.
_STATEFUL = re.compile(
    r";\s*\S|(?<![<@])@(?![>@?])|\binto\s+(?:\w+\s+)?temp(?:orary)?\b|\bpg_settings\b"
)
_INSERT = re.compile(r"\binto\s+[^\s(]+")
_CALL = re.compile(r"""\b(\w+)["`]?\s*\(""")
_KEYWORDS = """
    all and any array as between by case conflict distinct else except exists filter from having in
    insert intersect join lateral like not on or over returning select set then union using values
    when where
"""
# Those that Django's backends and an enqueue write, beside the ORM's own functions.
_OTHER_FUNCTIONS = """
    char_length concat_ws convert_tz current_timestamp date date_format date_trunc datetime decimal
    extract numeric pg_notify rand statement_timestamp strftime time unnest varchar
"""
_HARMLESS = {*_KEYWORDS.split(), *_OTHER_FUNCTIONS.split()} | {
    each.function.lower()
    for each in (*vars(models).values(), *vars(functions).values())
    if isinstance(each, type) and issubclass(each, models.Func) and each.function
}


def may_change_the_session(statement: object) -> bool:
    sql = statement.lower() if isinstance(statement, str) else ""
    if not _PLAIN.match(sql) or _STATEFUL.search(sql):
        return True
    unknown = set(_CALL.findall(_INSERT.sub("", sql))) - _HARMLESS
    return not all(name.startswith(("django_", "json_", "jsonb_")) for name in unknown)
