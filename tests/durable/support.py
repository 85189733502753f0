"""Writes that count how often they were committed, and a way to run one handler."""

from collections import Counter

from django.contrib.auth.models import User
from django.db.models import Value
from django.db.models.functions import Concat

from django_cron_jobs import job


def users(count):
    return User.objects.bulk_create(User(username=f"u{number:03}") for number in range(count))


def credit(user=None):
    chosen = User.objects.filter(pk=user.pk) if user else User.objects.all()
    chosen.update(last_name=Concat("last_name", Value("+")))


def credits():
    return [len(each) for each in User.objects.order_by("pk").values_list("last_name", flat=True)]


def enqueue(function, name="durable", **options):
    return job(name, **{"retry_delay": 0} | options)(function).enqueue()


def fresh(row):
    row.refresh_from_db()
    return row


class Calls(Counter):
    def note(self, name, result=None):
        self[name] += 1
        return result

    def fail_once(self, name):
        if self.note(name) or self[name] == 1:
            raise ConnectionError(name)
