FILES = {
    "bank/models.py": """
from django.db import models
class Account(models.Model):
    balance = models.DecimalField(max_digits=9, decimal_places=2, default=0)
    is_confirmed = models.BooleanField(default=False)
""",
    "bank/outside.py": """
from decimal import Decimal
sent, charges, reports = [], [], []
def fetch_rate(): return Decimal("0.01")
def send_mail(account_id, subject): sent.append((account_id, subject))
def report(failed): reports.append(failed)
def charge_card(account_id, amount, key):
    charges.append(key)
    if len(charges) == 1:
        raise ConnectionError("the answer was lost")
    return "receipt"
""",
}
