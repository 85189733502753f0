import json
import shlex
from urllib.parse import quote, quote_plus

import pytest
from django.views.debug import ExceptionReporter, SafeExceptionReporterFilter

from django_cron_jobs.handlers.output import KEPT_BYTES, Output
from django_cron_jobs.handlers.registry import masked_payload, secrets_of
from django_cron_jobs.util import conf
from django_cron_jobs.util.masking import NO_SECRETS, STARS, Secrets, mask
from django_cron_jobs.util.text import abridged, clip


@pytest.mark.parametrize(
    "payload",
    [
        *({key: "hunter2"} for key in ["password", "apikey", "authtoken", "author_token", "jwt"]),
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
    assert "hunter2" not in secrets_of("job", json.dumps(payload)).hide(f"said {payload}")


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


SECRET = "zebra/é +'\"\\&fish"


@pytest.mark.parametrize("outer", [str, repr, json.dumps])
@pytest.mark.parametrize("inner", [str, repr, json.dumps, quote, quote_plus, shlex.quote])
def test_a_secret_is_hidden_however_it_is_written(inner, outer):
    assert Secrets([SECRET]).hide(outer(inner(SECRET))).strip("\\\"'") == STARS


@pytest.mark.parametrize(
    "payload",
    [
        {"args": ["--token", "hunter2"]},
        {"args": "--token 'hunter2'"},
        {"Authorization": "Token hunter2"},
        {"cookie": "a=b; sid=hunter2"},
        {"api_url": "postgres://ada:hunter%32@db.example"},
        {"private_key": "-----BEGIN\nhunter2\n-----END"},
        {"auth": ["ada", "hunter2"]},
    ],
    ids=json.dumps,
)
def test_the_part_of_a_value_that_a_job_uses_is_hidden(payload):
    assert secrets_of("job", json.dumps(payload)).hide("sent hunter2.") == f"sent {STARS}."


def test_a_secret_that_was_cut_is_hidden():
    secret = "zebrafish" + "0123456789" * 4 + "quokka"
    output = Output()
    output.secrets = secrets = Secrets([secret])
    for text in "." * (KEPT_BYTES - 9), secret, "\n" * KEPT_BYTES, secret, "\n" * (KEPT_BYTES - 6):
        output.write(text.encode())

    for text in output.text(), secrets.hide(clip(secret, 30)), secrets.hide(abridged(secret)):
        assert "zebra" not in text
        assert "quokka" not in text


@pytest.mark.parametrize(
    "text",
    [
        "cannot reach postgres://ada:hunter2@db.example/shop",
        "Max retries exceeded with url: /v1?page=2&access_token=hunter2 (Caused by",
        "{'Authorization': 'Basic hunter2=='}",
        "sent Bearer hunter2",
        "got eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.hunter2",
    ],
)
def test_text_shaped_like_a_credential_is_hidden(text):
    assert "hunter2" not in NO_SECRETS.hide(text)


def test_trivial_values_leave_ordinary_text_alone():
    payload = {"api": 1, "auth": True, "key": "a", "sort_key": "name", "token": None}
    text = "KeyError: 'name' is 1, a None, True. key=len, bearer bonds, http://host:80/?page=2"

    assert secrets_of("job", json.dumps(payload)).hide(text) == text


def test_a_secret_is_hidden_where_the_payload_repeats_it():
    payload = {"token": "hunter2", "url": "/hook/hunter2"}

    assert masked_payload("job", payload) == {"token": STARS, "url": f"/hook/{STARS}"}


def test_djangos_error_report_hides_the_ping_url(settings):
    settings.CRON_JOBS = {"PING_URL": "https://ping.example/hunter2"}
    reporter = ExceptionReporter(None, ValueError, ValueError(), None)

    for report in reporter.get_traceback_text(), reporter.get_traceback_html():
        assert "PING_URL" in report
        assert "hunter2" not in report
    assert "hunter2" not in repr(conf.settings())
    assert conf.settings().ping_url == "https://ping.example/hunter2"
