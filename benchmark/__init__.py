"""Compares django-cron-jobs with its peers: `python -m benchmark --help`."""
