from typing import Any

from django.db import models

from ..core.options import OPTIONS


def optional(name: str) -> dict[str, Any]:
    return {"verbose_name": OPTIONS[name].label, "null": True, "blank": True}


class OptionColumns(models.Model):
    """The options that jobs and schedules leave empty, to follow the handler's code."""

    max_attempts = models.PositiveIntegerField(**optional("max_attempts"))
    retry_delay = models.FloatField(**optional("retry_delay"))
    timeout = models.FloatField(**optional("timeout"))
    start_within = models.FloatField(**optional("start_within"))

    class Meta:
        abstract = True
