"""The manual as a site. `tox -e docs` builds it.

The source folder is the repository's root, so that links between the README, the changelog and the
manual work both in the site and on a code host.
"""

import re
import tomllib
from pathlib import Path

from sphinx.application import Sphinx

ROOT = Path(__file__).parents[1]

project = "django-cron-jobs"
release = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]

root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md"]
exclude_patterns = [".*"]  # Or Sphinx searches every virtual environment.

extensions = ["myst_parser"]
myst_heading_anchors = 4

html_theme = "furo"
html_title = f"{project} {release}"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_show_copyright = html_copy_source = html_use_index = False


def add_the_sidebar(app: Sphinx, name: str, source: list[str]) -> None:
    """Make toctrees from the front page's lists. A code host would show a toctree as code."""
    if name != root_doc:
        return
    for caption, section in re.findall(r"^##+ (.+)\n((?:(?!#).*\n)*)", source[0], re.MULTILINE):
        links = re.findall(r"^- \[(.+?)\]\(([\w./-]+)\.md\)", section, re.MULTILINE)
        if entries := "".join(f"{title.replace('`', '')} <{path}>\n" for title, path in links):
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def add_a_root_page(app: Sphinx, error: Exception | None) -> None:
    redirect = f'<!doctype html><meta http-equiv="refresh" content="0; url={root_doc}.html">\n'
    (app.outdir / "index.html").write_text(redirect)


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_the_sidebar)
    app.connect("build-finished", add_a_root_page)
