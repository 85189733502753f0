SETUP = """
from types import SimpleNamespace
def call_gateway(account_id, amount): return SimpleNamespace(status_code=200)
"""
