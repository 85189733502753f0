from django.db import models

from ..db.fields import ExactJSONField, UTCDateTimeField
from .base import Bookkeeping


class Alert(Bookkeeping):
    """What has already been announced about one kind of problem, so that it is said only once."""

    kind = models.CharField(max_length=32, primary_key=True)
    names = ExactJSONField(default=list)  # The jobs, schedules or workers. Empty once it clears.
    unmailed = ExactJSONField(default=list)  # Those of them that the next mail is about.
    raised_at = UTCDateTimeField(null=True)
    # Stays set until the mail has gone, so that any worker can retry a failed delivery.
    mail_again_at = UTCDateTimeField(null=True)
    signal_again_at = UTCDateTimeField(null=True)  # Likewise, until every receiver has returned.
    first_seen = ExactJSONField(default=dict)  # When each name was first found, if it must last.
    version = models.PositiveBigIntegerField(default=0)
