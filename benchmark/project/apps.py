import os
from importlib import import_module

from django.apps import AppConfig
from django.conf import settings

from . import statements


class ProjectConfig(AppConfig):
    name = "benchmark.project"

    def ready(self):
        self.adapter = import_module(f"{self.name}.adapters.{settings.ADAPTER}")
        for name in getattr(settings, "IMPORTS", ()):
            import_module(f"{self.name}.{name}")
        if path := os.environ.get("BENCHMARK_STATEMENTS"):
            statements.count_into(path)
