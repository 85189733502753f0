from django.apps import apps
from django.core.management import BaseCommand


class Command(BaseCommand):
    help = "Run the worker of a peer that has no management command of its own."

    def handle(self, **options):
        apps.get_app_config("project").adapter.serve()
