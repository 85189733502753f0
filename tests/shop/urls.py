"""Handlers that only the URLconf imports, as it would a project's views."""

from django.tasks import task

from django_cron_jobs import job

urlpatterns = []


@task
def beside_a_view():
    return "task"


@job("beside_a_view")
def job_beside_a_view():
    return "job"
