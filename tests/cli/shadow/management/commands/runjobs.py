from django.core.management import BaseCommand, CommandError


class Command(BaseCommand):
    def handle(self, **options):
        raise CommandError("This is the other runjobs.")
