"""DBOS has no worker process. Only its steps are timed."""

import time

from dbos import DBOS

from .. import tables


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
    url = tables.postgresql_url()
    DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "WARNING"})
    DBOS.launch()
    return steps(count)
