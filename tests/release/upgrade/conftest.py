import os
import subprocess
import sys

import pytest

from tests.fleet import ROOT
from tests.release.first import extract_release


class Version:
    """One version of the package, which runs its commands on the test's database."""

    def __init__(self, fleet, *import_path):
        self.fleet = fleet
        # With a safe path, the working directory does not come before the import path.
        self.env = {"PYTHONPATH": os.pathsep.join(map(str, import_path)), "PYTHONSAFEPATH": "1"}

    def start(self, **options):
        return self.fleet.start(env=self.env, **options).wait_until_started()

    def run_once(self, **options):
        return self.fleet.run_once(env=self.env, **options)

    def do(self, code):
        script = f"from django_cron_jobs.models import *; {code}"
        shell = self.fleet.manage("shell", "-v0", "-c", script, env=self.env, ALLOWED_HOSTS=["*"])
        assert shell.finish() == 0, shell.output
        return shell.output


@pytest.fixture(scope="session")
def installed_release(tmp_path_factory):
    source, target = (
        extract_release(tmp_path_factory.mktemp("source"), ()),
        tmp_path_factory.mktemp("lib"),
    )
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", target, source]
    subprocess.run(pip, check=True)
    return target


@pytest.fixture
def release(fleet, installed_release):
    return Version(fleet, installed_release, ROOT)


@pytest.fixture
def today(fleet):
    return Version(fleet, ROOT)
