import getpass
import sys

from django.core.management import BaseCommand, CommandError


class Command(BaseCommand):
    """Behaves as it is told to."""

    def add_arguments(self, parser):
        parser.add_argument("words", nargs="*")
        parser.add_argument("--times", type=int, default=1)
        parser.add_argument("--exit", type=lambda code: int(code) if code.isdigit() else code)
        parser.add_argument("--refuse", action="store_true")
        parser.add_argument("--ask", choices=["once", "until-answered", "password"])

    def handle(self, words, times, exit, refuse, ask, **options):
        self.stdout.write(str(words * times))
        self.stderr.write("a warning")
        if ask == "once":
            input("Sure? ")
        if ask == "password":
            getpass.getpass()
        while ask == "until-answered" and sys.stdin.readline().strip() != "yes":
            pass
        if refuse:
            raise CommandError("the shop is shut")
        if exit is not None:
            sys.exit(exit)
