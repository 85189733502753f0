"""Makes a worker's loop hang at the first success, while its other threads go on."""

import threading

from django.db import transaction

from django_cron_jobs.engine import hooks

hooks.before_finish_commits.append(lambda verdicts: transaction.on_commit(threading.Event().wait))
