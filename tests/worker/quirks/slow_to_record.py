"""Each write of results takes a quarter of a second."""

import time

from django_cron_jobs.models.transitions.jobs import JobQuerySet

finish = JobQuerySet.finish


def finish_slowly(self, reports):
    time.sleep(0.25)
    return finish(self, reports)


JobQuerySet.finish = finish_slowly
