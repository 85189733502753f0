"""A child stalls until its batch's deadline has passed, just as it announces a follower."""

import time

from django.conf import settings

from django_cron_jobs.worker.pool.channel import Channel

send = Channel.send


def send_late(channel, message):
    if getattr(message, "goes_on", False):
        time.sleep(2 * settings.BATCH_SECONDS)
    send(channel, message)


Channel.send = send_late
