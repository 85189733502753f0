from typing import Any

import django
from django.apps import AppConfig
from django.conf import settings
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate, pre_delete
from django.utils.translation import gettext_lazy as _


class CronJobsConfig(AppConfig):
    name = "django_cron_jobs"
    verbose_name = _("Cron jobs")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from . import checks  # noqa: F401 (importing the checks registers them)
        from .engine.schedules import catch_up, deploy
        from .handlers import discovery
        from .util import conf

        conf.hide_ping_url()
        connection_created.connect(_follow_its_clock)
        post_migrate.connect(deploy.write_after_migrate, sender=self)
        pre_delete.connect(catch_up.abandon_on_delete, sender=self.get_model("JobSchedule"))
        discovery.import_from_each_app("jobs")
        if django.VERSION >= (6, 0) and settings.is_overridden("TASKS"):  # type: ignore[misc]
            from .backend import discover_tasks

            discover_tasks()


def _follow_its_clock(connection: Any, **kwargs: Any) -> None:
    from .db import clock
    from .models.job import jobs_db

    # Without autocommit, reading the clock would begin a transaction.
    if connection.alias == jobs_db() and connection.autocommit:
        clock.follow(connection)
