from datetime import timedelta

import pytest

from django_cron_jobs import InvalidInputError, Limit, Snooze, job


@pytest.mark.parametrize(
    ("rate", "starts", "seconds"),
    [
        ("10/s", 10, 1),
        ("100/m", 100, 60),
        ("500/15m", 500, 900),
        ("1000/d", 1000, 86_400),
        (" 100 / Minute ", 100, 60),
        ("3 per hour", 3, 3600),
        ("7/1h30m", 7, 5400),
    ],
)
def test_a_rate_is_read_as_people_write_it(rate, starts, seconds):
    limit = Limit("gateway", rate=rate)
    assert (limit.starts, limit.window) == (starts, timedelta(seconds=seconds))
    assert limit == Limit("gateway", rate=f"{starts}/{seconds}s")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"rate": "10/fortnight"}, "unknown period 'fortnight'"),
        ({"rate": "10/5"}, "such as '10/s'"),
        ({"rate": "1.5/s"}, "such as '10/s'"),
        ({"rate": 10}, "not a string"),
        ({"rate": "0/s"}, "between 1 and 100,000"),
        ({"rate": "100001/d"}, "between 1 and 100,000"),
        ({"rate": "1/0s"}, "between 1 ms and 366 days"),
        ({"running": 0}, "running: 0 is not between 1"),
        ({"running": True}, "not a whole number"),
        ({"running": 1, "per": ""}, "per: '' is empty"),
        ({"per": "account"}, "needs running, rate or both"),
    ],
)
def test_a_bad_limit_names_its_cause(given, cause):
    with pytest.raises(InvalidInputError, match=cause):
        Limit("gateway", **given)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"limit": "gateway"}, "is not a Limit"),
        ({"retry_on": ValueError()}, "is not an exception class"),
        ({"retry_on": (ValueError, "KeyError")}, "'KeyError' is not an exception class"),
        ({"max_retry_delay": -1}, "max_retry_delay: -1 is not between"),
        ({"start_within": "1h"}, "start_within: '1h' is not a number"),
    ],
)
def test_a_bad_handler_option_names_its_cause(given, cause):
    with pytest.raises(InvalidInputError, match=cause):
        job("bad", **given)(lambda: None)


def test_a_negative_snooze_is_refused():
    with pytest.raises(InvalidInputError, match="Snooze delay: -1 is not between 0"):
        Snooze(-1)


def test_keys_are_compared_as_text_and_those_that_lack_one_share_one():
    limit = Limit("gateway", running=1, per="account")

    def bucket(payload):
        return limit.bucket(limit.key_in(payload))

    assert bucket({"account": 42}) == bucket({"account": "42"})
    assert bucket({}) == bucket({"account": None}) == bucket("not a dict")
    assert len({bucket({"account": each}) for each in ("a", "A", "a ", "", "None", None)}) == 6
