"""Type checkers see through a step."""

import re
import subprocess
import sys

import pytest

from tests.fleet import ROOT

SOURCE = """
from django_cron_jobs import astep, each, step

def price(sku: str, count: int) -> float: ...
async def fetch(url: str) -> bytes: ...
def mail(address: str) -> None: ...

def handler() -> None:
    total: float = step("price", price, "A1", 2, atomic=True)
    step("price", price, 1, 2)  # Wrong
    step("price", price, "A1")  # Wrong
    text: str = step("price", price, "A1", 2)  # Wrong
    each("mail", ["a"], mail)
    each("mail", [1], mail)  # Wrong
    each("mail", ["a"], mail, size=2)  # Wrong

async def async_handler() -> None:
    page: bytes = await astep("fetch", fetch, "/")
    text: str = await astep("fetch", fetch, "/")  # Wrong
    await astep("fetch", fetch, 1)  # Wrong
"""
CHECKERS = {
    "mypy": [
        "--follow-imports=silent",
        "--disable-error-code=empty-body",
        "--ignore-missing-imports",
    ],
    "pyright": ["--pythonpath", sys.executable],
}


@pytest.mark.parametrize("checker", CHECKERS)
def test_a_steps_arguments_and_result_are_checked(tmp_path, checker):
    (tmp_path / "example.py").write_text(SOURCE)
    (tmp_path / "django_cron_jobs").symlink_to(ROOT / "django_cron_jobs")
    command = [sys.executable, "-m", checker, *CHECKERS[checker], "example.py"]

    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    refused = {int(line) for line in re.findall(r"example.py:(\d+)[:\d]* ?-? error", printed)}
    lines = enumerate(SOURCE.splitlines(), 1)
    assert refused == {number for number, line in lines if "# Wrong" in line}, printed
