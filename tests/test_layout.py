import re

from tests.fleet import ROOT

PACKAGE = ROOT / "django_cron_jobs"


def folders_that_match(pattern):
    files = [file for file in PACKAGE.rglob("*.py") if re.search(pattern, file.read_text())]
    return {file.relative_to(PACKAGE).parts[0] for file in files}


def test_only_the_database_layer_asks_which_database_it_is():
    assert folders_that_match(r"\.vendor\b|mysql_is_mariadb|\.Database\b") == {"db"}


def test_only_the_database_layer_writes_statements():
    assert folders_that_match(r"""["'(]\s*(SELECT|UPDATE|INSERT|DELETE) """) == {"db"}
