import re
import tomllib
from configparser import ConfigParser
from itertools import chain

from tests.fleet import ROOT


def test_tox_pins_each_declared_lower_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = chain(project["dependencies"], *project["optional-dependencies"].values())
    bounds = dict(re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", each).groups() for each in declared)

    tox = ConfigParser()
    tox.read(ROOT / "tox.ini")
    pins = dict(re.findall(r"([\w-]+)(?:\[.*\])?==(\S+)", tox["testenv:oldest"]["deps"]))
    assert {name: pins.get(name) for name in bounds} == bounds
