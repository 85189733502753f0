"""Makes each worker hesitate between reading a due schedule and swapping its time.

That race is otherwise a few milliseconds wide, and a short drill could miss it altogether.
"""

import random
import time

from django.db.backends.signals import connection_created
from django.dispatch import receiver

LONGEST = 0.1


class Hesitation:
    has_read_schedules = False

    def __call__(self, execute, sql, params, many, context):
        if self.has_read_schedules:
            time.sleep(random.uniform(0, LONGEST))
        self.has_read_schedules = "small_payload" in sql and context["connection"].get_autocommit()
        return execute(sql, params, many, context)


@receiver(connection_created)
def install(connection, **kwargs):
    if not any(isinstance(each, Hesitation) for each in connection.execute_wrappers):
        connection.execute_wrappers.insert(0, Hesitation())
