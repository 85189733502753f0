"""Transactions, bulk statements, and all that differs between databases and drivers."""
