"""The worker freezes once, holding the locks on a job and on its schedule's counters."""

import os
import signal

from django_cron_jobs.engine import hooks


def freeze(verdicts):
    hooks.before_finish_commits.remove(freeze)
    os.kill(os.getpid(), signal.SIGSTOP)


hooks.before_finish_commits.append(freeze)
