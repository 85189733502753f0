"""An operator in the admin of whichever version imports this."""

from django.contrib.auth.models import User
from django.test import Client

from django_cron_jobs.models import DeadLetter, Job, JobSchedule

ADMIN = "/admin/django_cron_jobs/"


def logged_in():
    client = Client()
    client.force_login(User.objects.get_or_create(is_staff=True, is_superuser=True)[0])
    return client


def look_at_every_page():
    client = logged_in()
    pages = [ADMIN, "/cron/schedules/", "/cron/jobs/", "/cron/dlq/"]
    for model in JobSchedule, Job, DeadLetter:
        section = f"{ADMIN}{model._meta.model_name}/"
        pages += [section, f"{section}{model.objects.earliest('pk').pk}/change/"]
    assert {page: client.get(page).status_code for page in pages} == dict.fromkeys(pages, 200)


def edit_and_pause(name, **changes):
    client, schedule = logged_in(), JobSchedule.objects.get(name=name)
    url = f"{ADMIN}jobschedule/{schedule.pk}/"
    kept = ("job_name", "cron", "timezone", "enabled", "missed_run_policy", "description")
    form = {field: getattr(schedule, field) for field in kept} | changes
    assert client.post(f"{url}change/", form).status_code == 302
    assert client.post(f"{url}disable/").status_code == 302
