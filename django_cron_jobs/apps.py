import django
from django.apps import AppConfig
from django.conf import settings
from django.db.models.signals import post_migrate
from django.utils.translation import gettext_lazy as _


class CronJobsConfig(AppConfig):
    name = "django_cron_jobs"
    verbose_name = _("Cron jobs")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from . import checks  # noqa: F401 (importing the checks registers them)
        from .engine.schedules import deploy
        from .handlers import discovery

        post_migrate.connect(deploy.write_after_migrate, sender=self)
        discovery.import_from_each_app("jobs")
        if django.VERSION >= (6, 0) and settings.is_overridden("TASKS"):  # type: ignore[misc]
            from .backend import discover_tasks

            discover_tasks()
