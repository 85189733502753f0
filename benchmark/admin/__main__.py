import argparse
import os
import time
from datetime import date, timedelta
from statistics import median

import django
from django.core.management import call_command
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

TARGET_MS, SEARCH_TARGET_MS = 300, 2000
ROUNDS = 5
ROOT = "/admin/django_cron_jobs/"
PAGES = [
    "",
    "?refresh",
    "jobschedule/",
    "jobschedule/?p=200",
    "jobschedule/?q=99",
    "jobschedule/?o=-4",
    "jobschedule/upcoming/",
    "jobschedule/upcoming/?to=7d&p=100",
    "jobschedule/add/",
    "jobschedule/1/change/",
    "jobschedule/1/delete/",
    "job/",
    "job/?p=200",
    "job/?status=completed",
    "job/?status=pending",
    "job/?status=processing",
    "job/?status=pending&queue=default",
    "job/?status=failed&name=job-1",
    "job/?status=completed&name=job-1",
    "job/?name=rare",
    "job/?name=job-1",
    "job/?queue=rare",
    "job/?queue=default",
    "job/?schedule=1",
    "job/?schedule=77",
    "job/?schedule=1&status=failed",
    f"job/?day={date.today() - timedelta(days=10)}",
    f"job/?day={date.today() - timedelta(days=10)}&name=job-1",
    "job/?o=4",
    "job/1234/change/",
    "job/run/",
    "job/run/form/?name=add",
    "deadletter/",
    "deadletter/?show=all",
    "deadletter/?show=resolved",
    "deadletter/?name=job-1&error_type=ValueError&error_place=one+bug",
    "deadletter/?o=4",
]
SEARCHES = [
    "job/?q=nowhere",
    "job/?q=nowhere&id__lte=990000",
    "job/?q=nowhere&status=completed",
    "job/?q=nowhere&name=job-1",
    "job/?q=1234",  # Part of a value in every payload, so each has to be read.
    "job/?q=customer=12345",
    "job/?q=job-1+12345",
    "deadletter/?q=nowhere",
]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmark.admin")
    parser.add_argument(
        "pages",
        nargs="*",
        help="Time only these, and keep the tables for the next run. "
        "By default: every page, then a deletion, and the database is dropped.",
    )
    parser.add_argument("--sql", action="store_true", help="Show each page's slowest queries.")
    arguments = parser.parse_args()

    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    os.environ["SANDBOX_SETTINGS"] = '{"ALLOWED_HOSTS": ["testserver"]}'
    django.setup()
    if connection.vendor == "sqlite":
        parser.error("set DATABASE_URL to a PostgreSQL, MariaDB or MySQL server.")
    name = connection.settings_dict["NAME"]
    connection.creation.create_test_db(verbosity=0, keepdb=True)
    try:
        client = prepare()
        print(f"{'Median ms':>9} {'Best':>5} {'Python CPU':>10} {'Queries':>7}  Page")
        pages = arguments.pages or PAGES + SEARCHES
        times = {page: measure(client, page, arguments.sql) for page in pages}
        if not arguments.pages:
            delete_the_busy_schedule(client)
    finally:
        connection.creation.destroy_test_db(name, verbosity=0, keepdb=bool(arguments.pages))
    search = max((times.pop(page, 0) for page in SEARCHES), default=0)
    slowest = max(times.values(), default=0)
    print(f"The slowest page took {slowest:.0f} ms. The target is {TARGET_MS}.")
    print(f"The slowest search took {search:.0f} ms. The target is {SEARCH_TARGET_MS}.")
    raise SystemExit(slowest >= TARGET_MS or search >= SEARCH_TARGET_MS)


def prepare():
    from django.contrib.auth.models import User

    from . import tables

    if not User.objects.exists():
        call_command("flush", interactive=False)  # What an interrupted build may have left.
        tables.build()
        User.objects.create_superuser("admin")
    client = Client()
    client.force_login(User.objects.get())
    return client


def measure(client, page, show_sql):
    timings, cpu_before = [], time.process_time()
    for _ in range(ROUNDS):
        with CaptureQueriesContext(connection) as queries:
            started = time.perf_counter()
            response = client.get(ROOT + page)
            timings.append((time.perf_counter() - started) * 1000)
        assert response.status_code == 200, page
    cpu = (time.process_time() - cpu_before) * 1000 / ROUNDS
    figures = f"{median(timings):9.0f} {min(timings):5.0f} {cpu:10.0f} {len(queries):7}"
    print(f"{figures}  /{page}", flush=True)
    if show_sql:
        for query in sorted(queries, key=lambda query: -float(query["time"]))[:3]:
            sql = query["sql"].replace("django_cron_jobs_", "")
            print(f"{float(query['time']) * 1000:23.0f}  ...{sql[-240:]}")
    return median(timings)


def delete_the_busy_schedule(client):
    started = time.perf_counter()
    response = client.post(f"{ROOT}jobschedule/1/delete/", {"post": "yes"})
    assert response.status_code == 302
    print(f"Deleting a schedule with 500,000 runs took {time.perf_counter() - started:.1f} s.")


if __name__ == "__main__":
    main()
