"""Makes a worker's loop hang at the first success, while its other threads go on."""

import threading

from django_cron_jobs.models.transitions import events

events.announce_verdicts = lambda verdicts: threading.Event().wait()
