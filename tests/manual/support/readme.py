FILES = {
    "bank/models.py": """
from django.db import models

class Account(models.Model):
    balance = models.IntegerField(default=100)

    def add_interest(self):
        self.balance += 1
        self.save()
"""
}
SETUP = "from bank.models import Account; Account.objects.create()"
