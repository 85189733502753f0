"""Each write of results takes a quarter of a second."""

import time

from django_cron_jobs.engine import hooks

hooks.before_finish.append(lambda reports: time.sleep(0.25))
