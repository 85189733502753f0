import json

import pytest
from django.views.debug import SafeExceptionReporterFilter

from django_cron_jobs.util.masking import STARS, mask


@pytest.mark.parametrize(
    "payload",
    [
        *({key: "hunter2"} for key in ["password", "apikey", "authtoken", "author_token"]),
        {"Authorization": "Bearer hunter2"},
        {"args": ["--api-key", "hunter2"]},
        {"args": ["--password=hunter2"]},
        {"args": ["--password=a&b hunter2"]},
        {"header": 'Cookie: a="b"; sid=hunter2'},
        {"text": "password = hunter2"},
        {"url": "https://example.com/?user[password]=hunter2"},
        {"url": "https://hunter2@example.com/repo"},
        {"url": "postgres://ada:a/hunter2@db.example/shop"},
        {"headers": [{"Name": "Authorization", "Value": "hunter2"}]},
        {"args": "--password hunter2"},
        {"args": '--password "my hunter2"'},
        {"args": ["-H", "Authorization: Bearer hunter2"]},
        {"url": "postgres://ada:hunter2@db.example/shop"},
        {"url": "redis://:hunter2@cache.example"},
        {"url": "https://example.com/hook?page=2&token=hunter2"},
        {"headers": [["Authorization", "Bearer hunter2"]]},
        {"headers": [{"name": "X-Api-Key", "value": "hunter2"}]},
    ],
    ids=json.dumps,
)
def test_a_secret_is_hidden_and_its_neighbours_are_not(payload):
    masked = mask(payload | {"kind": "daily"})

    assert "hunter2" not in json.dumps(masked)
    assert STARS in json.dumps(masked)
    assert masked["kind"] == "daily"


def test_plain_words_show():
    payload = {
        "author": "Ada",
        "authorName": "Ada",
        "keywords": ["a", "b"],
        "passengers": 3,
        "args": ["--author", "Ada", "--verbosity=2"],
        "url": "https://api.example.com:8443/v1?page=2&to=ada@example.com",
    }

    assert mask(payload) == payload


class Stricter(SafeExceptionReporterFilter):
    def cleanse_setting(self, key, value):
        return (
            "hidden" if key == "iban" or value == "sk_live" else super().cleanse_setting(key, value)
        )


def test_the_projects_filter_applies(monkeypatch):
    monkeypatch.setattr(
        "django_cron_jobs.util.masking.get_default_exception_reporter_filter", Stricter
    )

    assert mask({"iban": "DE89", "args": "iban=DE89"}) == {"iban": STARS, "args": f"iban={STARS}"}
    assert mask({"account": ["sk_live"]}) == {"account": ["hidden"]}
