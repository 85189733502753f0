import asyncio
import json
from functools import cache

import asyncpg
import uvloop
from django.conf import settings
from django.db import connection
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.db import SyncPsycopgDriver
from pgqueuer.queries import SyncQueries

from .. import ledger, tables


async def connect():
    return Queries(AsyncpgDriver(await asyncpg.connect(tables.postgresql_url())))


@cache
def queries():
    return SyncQueries(SyncPsycopgDriver(connection.connection))


def install():
    async def create_tables():
        await (await connect()).install()

    uvloop.run(create_tables())
    connection.ensure_connection()
    queries()  # Its driver can be made only outside a transaction.


def serve():
    async def work():
        manager = QueueManager(await connect())

        @manager.entrypoint("sign")
        async def sign(job):
            number, wait = json.loads(job.payload)
            ledger.sign(number)
            if wait:
                await asyncio.sleep(wait)

        await manager.run(**settings.PGQUEUER)

    uvloop.run(work())


def enqueue_many(numbers, wait):
    payloads = [json.dumps([number, wait]).encode() for number in numbers]
    queries().enqueue(["sign"] * len(payloads), payloads, [0] * len(payloads))


def finished():
    return tables.count("pgqueuer_log", "status = 'successful'")
