"""The examples in the docs, as files and as a project that runs them."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.fleet import ROOT

_NAMED_BLOCK = re.compile(r"^```\w+\n# ([\w/.-]+\.\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def files_in(page, folder=None):
    """{path: source} for each code block whose first line names a file, perhaps in one folder."""
    files = dict(_NAMED_BLOCK.findall((ROOT / page).read_text()))
    if folder:
        prefix = f"{folder}/"
        files = {p.removeprefix(prefix): text for p, text in files.items() if p.startswith(prefix)}
    assert files, f"{page} has no such examples"
    return files


class Project:
    """What `startproject mysite` makes, outside the checkout and the suite's settings."""

    def __init__(self, folder, python=sys.executable):
        self.folder, self.python = Path(folder), python
        self.folder.mkdir(exist_ok=True)
        inherited = ("DJANGO_", "PYTEST_", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
        self.env = {key: text for key, text in os.environ.items() if not key.startswith(inherited)}
        self.run("-m", "django", "startproject", "mysite", ".")

    def add(self, files):
        """Write these files, each in a package. "settings.py" extends the project's own."""
        for path, source in files.items():
            file = self.folder / ("mysite/settings.py" if path == "settings.py" else path)
            file.parent.mkdir(parents=True, exist_ok=True)
            if file.parent != self.folder:
                (file.parent / "__init__.py").touch()
            with file.open("a" if path == "settings.py" else "w") as opened:
                opened.write(f"\n{source}\n")
        return self

    def install(self, *apps):
        return self.add({"settings.py": f"INSTALLED_APPS += {apps}"})

    def manage(self, *arguments, **options):
        return self.run("manage.py", *arguments, **options)

    def run(self, *arguments, status=0):
        """Run Python in the project, and return all that it printed."""
        done = subprocess.run(
            [self.python, *arguments],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        assert done.returncode == status, done.stdout
        return done.stdout
