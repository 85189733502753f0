import pytest

from django_cron_jobs.importers.crontab import lines


@pytest.fixture(autouse=True)
def etc(tmp_path_factory, monkeypatch):
    """This machine's /etc. Its zone is UTC, and it has no cron."""
    folder = tmp_path_factory.mktemp("etc")
    (folder / "localtime").symlink_to("/usr/share/zoneinfo/Etc/UTC")
    monkeypatch.setattr(lines, "ETC", folder)
    return folder
