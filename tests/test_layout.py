import re

from tests.fleet import ROOT

PACKAGE = ROOT / "django_cron_jobs"


def test_only_the_database_layer_asks_which_database_it_is():
    asking = re.compile(r"\.vendor\b|mysql_is_mariadb|\.Database\b")
    files = [file for file in PACKAGE.rglob("*.py") if asking.search(file.read_text())]
    assert {file.relative_to(PACKAGE).parts[0] for file in files} == {"db"}
