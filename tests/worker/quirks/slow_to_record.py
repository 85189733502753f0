"""Each write of results takes a quarter of a second."""

import time

from django_cron_jobs.models.job import JobQuerySet

finish = JobQuerySet._finish_batch


def finish_slowly(self, reports):
    time.sleep(0.25)
    return finish(self, reports)


JobQuerySet._finish_batch = finish_slowly
