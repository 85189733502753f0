import datetime
import random
import struct
from fractions import Fraction
from pathlib import PurePosixPath

import pytest
from django.contrib.auth.models import User

from django_cron_jobs import InvalidInputError, job
from django_cron_jobs.handlers.payloads import canonical
from django_cron_jobs.models import Job
from django_cron_jobs.testing import drain

pytestmark = pytest.mark.django_db


def nested(levels):
    payload = {}
    for _ in range(levels - 1):
        payload = {"in": payload}
    return payload


def random_value(chance, depth=0):
    makers = [
        lambda: struct.unpack("d", struct.pack("Q", chance.randrange(0x7FF0 << 48)))[0],
        lambda: chance.uniform(-1, 1) * 10 ** chance.randint(-20, 25),
        lambda: chance.randint(-(2**80), 2**80),
        lambda: "".join(chance.choices(['"', "\\", "é", "🙂", "%s", "\n", "1e+30", "'"], k=4)),
        lambda: chance.choice([None, True, False, 1.0, 0, ""]),
        lambda: [random_value(chance, depth + 1) for _ in range(3)],
        lambda: {f"{n}e+9": random_value(chance, depth + 1) for n in range(3)},
    ]
    return chance.choice(makers[:5] if depth > 2 else makers)()


def test_payloads_and_results_come_back_equal():
    chance = random.Random(6)
    sent = [{"value": random_value(chance)} for _ in range(150)] + [nested(30)]
    Job.objects.enqueue_many("echo", sent[1:])
    Job.objects.enqueue("echo", sent[0])

    drain()

    *rest, first = Job.objects.order_by("id").values_list("payload", "result")
    for payload, stored in zip(sent, [first, *rest], strict=True):
        assert [canonical(each) for each in stored] == [canonical(payload)] * 2


def test_tuples_become_lists_and_later_changes_do_not_leak_in():
    payload = {"ids": (1, 2), "more": []}
    enqueued = Job.objects.enqueue("echo", payload)
    payload["more"].append(3)
    assert enqueued.payload == {"ids": [1, 2], "more": []}


def circular():
    payload = {}
    payload["again"] = payload
    return payload


def billion_laughs():
    laugh = ["ha"] * 10
    for _ in range(12):
        laugh = [laugh] * 10
    return {"laughs": laugh}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"path": PurePosixPath()}, "payload['path'] is a PurePosixPath, which is not"),
        (lambda: {"to": [{"user": User()}]}, "payload['to'][0]['user'] is a User"),
        (lambda: {"user": User()}, "Pass its primary key"),
        (lambda: {"share": Fraction(1, 3)}, "payload['share'] is a Fraction"),
        (lambda: {"rate": float("nan")}, "payload['rate'] is nan"),
        (lambda: {"by_id": {1: "a"}}, "payload['by_id'] has the key 1"),
        (lambda: {"text": "a\0b"}, "payload['text'] contains NUL"),
        (lambda: {"\ud800": 1}, "lone surrogate"),
        (lambda: {"huge": 10**5000}, "too large a number"),
        (lambda: [1, 2], "not a dict"),
        (lambda: nested(31), "more than 30 levels"),
        (lambda: nested(100_000), "more than 30 levels"),
        (circular, "more than 30 levels"),
        (lambda: {"text": "x" * 2**20}, "1 MiB"),
        (lambda: {"text": "é" * 2**18}, "1 MiB"),
        (billion_laughs, "1 MiB"),
    ],
)
def test_what_is_not_plain_json_is_refused_with_its_key(make, message):
    with pytest.raises(InvalidInputError) as refusal:
        Job.objects.enqueue("echo", make())

    assert message in str(refusal.value)
    assert not Job.objects.exists()


def test_a_batch_of_payloads_at_the_size_limit_runs():
    payload = {"text": "'" * (2**20 - 20)}
    Job.objects.enqueue_many("echo", [payload] * 10)

    assert drain().completed == 10
    assert Job.objects.order_by("-finished_at").first().result == payload


@pytest.mark.parametrize(
    ("payload", "problem"),
    [({}, "missing a required argument: 'a'"), ({"a": 1, "c": 2}, "unexpected keyword")],
)
def test_a_payload_that_does_not_fit_its_handler_fails_once(payload, problem):
    misfit = Job.objects.enqueue("add", payload)

    assert drain().failed == 1

    misfit.refresh_from_db()
    assert misfit.attempts == 1
    assert "does not fit add(a: int, b: int = 1)" in misfit.last_error
    assert problem in misfit.last_error


def test_a_type_error_inside_a_handler_is_an_ordinary_failure():
    Job.objects.enqueue("add", {"a": "text"})
    assert drain().retried == 1


def test_a_result_that_is_not_json_does_not_fail_the_job():
    finished = job("odd")(lambda: {"today": datetime.date(2027, 1, 13)}).enqueue()

    assert drain().completed == 1

    finished.refresh_from_db()
    assert finished.result == {"today": "2027-01-13"}
