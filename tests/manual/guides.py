"""The examples in the docs, as files and as a project that runs them."""

import os
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

from django.core.management import call_command

from tests.fleet import ROOT

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
_FILE_NAME = re.compile(r"(?:# ([\w/.-]+\.\w+)\n)?(.*)", re.DOTALL)


def blocks_in(page):
    """Each code block's language, line, the file that its first line names if any, and source."""
    text = (ROOT / page).read_text()
    for block in _BLOCK.finditer(text):
        line = text.count("\n", 0, block.start(3))
        yield block[2], line, *_FILE_NAME.match(dedent(block[3])).groups()


def files_in(page, folder=None):
    """{path: source} for the blocks that name a file, perhaps in one folder. Later ones append."""
    files = {}
    for _, _, path, source in blocks_in(page):
        if path:
            files[path] = f"{files[path]}\n\n{source}" if path in files else source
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
        call_command("startproject", "mysite", str(self.folder))

    def add(self, files):
        """Write these files, each in a package. "settings.py" and "urls.py" extend mysite's."""
        for path, source in files.items():
            extends = path in ("settings.py", "urls.py")
            file = self.folder / (f"mysite/{path}" if extends else path)
            file.parent.mkdir(parents=True, exist_ok=True)
            if file.parent != self.folder:
                (file.parent / "__init__.py").touch()
            with file.open("a" if extends else "w") as opened:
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
