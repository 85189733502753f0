import asyncio
import logging

import uvloop
from chancy import Chancy, Queue, Worker, job
from django.conf import settings
from django.db import connection
from psycopg import Cursor
from psycopg.rows import dict_row

from .. import ledger, tables

app = Chancy(tables.postgresql_url(), log=logging.getLogger(__name__))


@job()
async def sign(number, wait):
    ledger.sign(number)
    if wait:
        await asyncio.sleep(wait)


def install():
    async def create_tables():
        async with app:
            await app.migrate()
            await app.declare(Queue("default", executor=Chancy.Executor.Async, **settings.CHANCY))

    uvloop.run(create_tables())


def serve():
    async def work():
        async with app, Worker(app) as worker:
            worker.send_outgoing_interval = 0.05  # Or the last results would wait for a second.
            await worker.wait_for_shutdown()

    uvloop.run(work())


def enqueue_many(numbers, wait):
    connection.ensure_connection()
    with Cursor(connection.connection, row_factory=dict_row) as cursor:
        jobs = [sign.job.with_kwargs(number=number, wait=wait) for number in numbers]
        app.sync_push_many_ex(cursor, jobs)


def finished():
    return tables.count("chancy_jobs", "state = 'succeeded'")
