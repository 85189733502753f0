"""Makes each worker wait between reading a due schedule and swapping its time.

That race is otherwise a few milliseconds wide, and a short drill could miss it altogether.
"""

import random
import time

from django_cron_jobs.engine import hooks

LONGEST = 0.1

hooks.before_swap.append(lambda firings: time.sleep(random.uniform(0, LONGEST)))
