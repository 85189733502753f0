"""Runs every Python block of the README and the manual, each page in a new project.

A block whose first line names a file, such as `# reports/jobs.py`, is appended to that file. Each
folder becomes an installed app. `example_shell.py` then runs the files and the other blocks.

`support/<page_name>.py` may define what a page takes for granted:

    FILES   {path: source}. The page's blocks are appended to these files.
    SETUP   Source that runs before the page's first block, in the same namespace.
    FAILS   The names of the jobs that are meant to fail an attempt.
    NEEDS   Modules that the plain suite may lack. tests/ecosystem runs these pages too.
"""

import json
import re
from importlib.util import find_spec
from pathlib import Path
from runpy import run_path

import pytest

from tests.fleet import ROOT

from .guides import PAGES, Project, blocks_in

HERE = Path(__file__).parent
PYTHON = ("python", "pycon")
ANY_PYTHON_FENCE = re.compile(r"(?:```|~~~)[ {]*(?:i?py|code)", re.IGNORECASE)
WITH_EXAMPLES = [page for page in PAGES if ANY_PYTHON_FENCE.search((ROOT / page).read_text())]


def support_for(page):
    file = HERE / "support" / f"{Path(page).stem.lower().replace('-', '_')}.py"
    defaults = {"FILES": {}, "SETUP": "", "FAILS": [], "NEEDS": []}
    return defaults | (run_path(str(file)) if file.exists() else {})


def run_examples(page, folder):
    support = support_for(page)
    blocks = [block[1:] for block in blocks_in(page) if block[0] in PYTHON]
    fences = ANY_PYTHON_FENCE.findall((ROOT / page).read_text())
    assert len(blocks) == len(fences), "A block is not fenced with plain ```python or ```pycon"

    files, shell = dict(support["FILES"]), [("SETUP", 0, support["SETUP"])]
    for line, path, source in blocks:
        if path:
            assert path.endswith(".py"), f"{path} would never be imported"
            files[path] = f"{files.get(path, '')}\n\n{source}"
        else:
            shell.append((str(ROOT / page), line, source))
    apps = sorted({path.partition("/")[0] for path in files if "/" in path} - {"mysite"})
    install = f"INSTALLED_APPS = [*dict.fromkeys([*INSTALLED_APPS, 'django_cron_jobs', *{apps}])]"
    project = Project(folder / "site").add(files).add({"settings.py": install})
    project.add({"example_shell.py": (HERE / "example_shell.py").read_text()})
    project.run("example_shell.py", json.dumps([[*files], shell, [*support["FAILS"]]]))


@pytest.mark.any_database
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: Path(page).stem.replace("-", "_"))
def test_the_examples_run(page, tmp_path):
    if missing := [module for module in support_for(page)["NEEDS"] if not find_spec(module)]:
        pytest.skip(f"Needs {missing}, so tests/ecosystem runs it")
    run_examples(page, tmp_path)
