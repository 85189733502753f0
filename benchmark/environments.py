"""A virtual environment for each peer, with this one's Python, Django and database drivers."""

import hashlib
import os
import subprocess
import sys
import venv
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

SHARED = ("django", "psycopg", "psycopg-binary", "mysqlclient")


def shared_versions():
    installed = {package.name.lower(): package.version for package in distributions()}
    return {name: installed[name] for name in SHARED if name in installed}


@cache
def python_with(requirements):
    if not requirements:
        return sys.executable
    versions = shared_versions() | dict(pin.split("==") for pin in requirements)
    pins = [f"{name}=={version}" for name, version in versions.items()]
    digest = hashlib.sha256(repr((sys.version, pins)).encode()).hexdigest()[:12]
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = caches / "django-cron-jobs-benchmark" / digest
    python, complete = folder / "bin" / "python", folder / "complete"
    if not complete.exists():
        print("Installing", *pins, "into", folder, file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-qq", *pins], check=True)
        complete.touch()
    return str(python)
