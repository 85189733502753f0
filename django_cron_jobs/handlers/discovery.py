"""Importing the modules in which handlers live. No name from the database is ever imported."""

from contextvars import Context, copy_context
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from django.apps import AppConfig, apps
from django.conf import settings
from django.utils.module_loading import module_has_submodule

from . import registry

passed_over: dict[str, ImportError] = {}
context = Context()  # The context variables as the last import of handlers left them.


def import_from_each_app(submodule: str) -> list[ModuleType]:
    """Like `autodiscover_modules`, but an installed package's module cannot stop the site.

    Reusable apps ship a `jobs` or `tasks` module for RQ or Celery, and rely on
    nobody importing it where that library is not installed.
    """
    global context
    modules = []
    for app in apps.get_app_configs():
        if module_has_submodule(app.module, submodule):
            name = f"{app.name}.{submodule}"
            try:
                modules.append(import_module(name))
            except ModuleNotFoundError as error:
                if is_the_projects_own(app) or _is_written_for_us(name):
                    raise
                passed_over[name] = error
    context = copy_context()
    return modules


def is_the_projects_own(app: AppConfig) -> bool:
    return {"site-packages", "dist-packages"}.isdisjoint(Path(app.path).parts)


def _is_written_for_us(module: str) -> bool:
    source = find_spec(module).loader.get_source(module) or ""  # type: ignore[union-attr]
    return "django_cron_jobs" in source or "django.tasks" in source


def find_handler(name: str) -> registry.Handler | None:
    """Look a handler up, loading the URLconf if need be, since only a view may import it.

    A worker's system checks load the URLconf, but its children run no checks.
    """
    if name not in registry.handlers and getattr(settings, "ROOT_URLCONF", None):
        import_module(settings.ROOT_URLCONF)
    return registry.handlers.get(name)
