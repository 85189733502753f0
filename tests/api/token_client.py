"""Calls the API as a script with a Django REST framework token would, and prints the statuses."""

from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client
from rest_framework.authtoken.models import Token

from tests import rows


def trigger(key):
    headers = {"Authorization": f"Token {key}"} if key else {}
    script = Client(enforce_csrf_checks=True, headers=headers)
    return script.post("/cron/schedules/nightly/trigger/").status_code


def main():
    call_command("migrate", verbosity=0)
    rows.schedule()
    key = Token.objects.create(user=User.objects.create_superuser("deployer")).key
    statuses = f"none {trigger(None)}, wrong {trigger('wrong')}, valid {trigger(key)}"
    User.objects.update(is_active=False)
    print(f"{statuses}, inactive {trigger(key)}")
