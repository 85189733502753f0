import os
import secrets
import signal

import dj_database_url
import psycopg
import pytest

from tests.servers import PostgreSQL

from ..fleet import Process


@pytest.fixture
def start(tmp_path):
    """Starts Python in a project, to run until the test ends."""
    processes = []

    def start(project, *arguments):
        log = tmp_path / f"process-{len(processes)}.log"
        command = [project.python, *arguments]
        processes.append(Process(command, log, cwd=project.folder, env=project.env))
        return processes[-1]

    yield start
    for process in processes:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(process.output)


@pytest.fixture(scope="module")
def postgresql():
    with PostgreSQL() as server:
        yield server.url


@pytest.fixture
def database(postgresql):
    name = f"shop_{secrets.token_hex(4)}"
    with psycopg.connect(postgresql, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return dj_database_url.parse(postgresql) | {"NAME": name}
