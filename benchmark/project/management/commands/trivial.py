from django.core.management import BaseCommand

from benchmark.project import ledger


class Command(BaseCommand):
    def add_arguments(self, parser):
        parser.add_argument("number", type=int)

    def handle(self, number, **options):
        ledger.sign(number)
