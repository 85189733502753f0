"""Which statements cost a kept connection."""

import pytest
from django.contrib.auth.models import Group, User
from django.db import connection
from django.db.models import Count, Exists, OuterRef, functions
from django.test.utils import CaptureQueriesContext

from django_cron_jobs.db.session_state import may_change_the_session


@pytest.mark.parametrize(
    "sql",
    [
        "  set  search_path = acme",
        "/* first */ SET ROLE acme",
        "SELECT 1; SET x = 1",
        "SELECT set_tenant (5)",
        'SELECT "public"."Set_Tenant"(5)',
        "WITH locked AS (SELECT pg_try_advisory_lock(1)) SELECT * FROM locked",
        "SELECT 1 INTO TEMPORARY TABLE scratch",
        "SELECT id INTO @id FROM shop",
        "INSERT INTO shop (id) VALUES (set_tenant(5))",
        "CALL set_tenant(5)",
        "LISTEN news",
        b"SELECT 1",
    ],
)
def test_sql_that_is_not_known_to_be_harmless_counts(sql):
    assert may_change_the_session(sql)


def test_what_the_orm_usually_sends_does_not_count(db):
    with CaptureQueriesContext(connection) as queries:
        Group.objects.get_or_create(name="temp")
        Group.objects.bulk_create([Group(name="one"), Group(name="two")])
        Group.objects.filter(name__istartswith="t").update(name=functions.Upper("name"))
        users = User.objects.filter(Exists(Group.objects.filter(user=OuterRef("pk"))))
        list(users.values(day=functions.TruncDate("date_joined")).annotate(Count("id")))
        Group.objects.all().delete()

    assert [each["sql"] for each in queries if may_change_the_session(each["sql"])] == []
