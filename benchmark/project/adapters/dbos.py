"""DBOS has no worker process. Only its steps are timed."""

import time

from dbos import DBOS
from django.db import connection


@DBOS.step()
def one_step(number):
    return number


@DBOS.workflow()
def steps(count):
    started = time.perf_counter()
    for number in range(count):
        one_step(number)
    return (time.perf_counter() - started) / count


def time_steps(count):
    url = "postgresql://{USER}:{PASSWORD}@{HOST}:{PORT}/{NAME}".format_map(connection.settings_dict)
    DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "WARNING"})
    DBOS.launch()
    return steps(count)
