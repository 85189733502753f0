"""Hiding secrets in payloads and results, as Django's error reports hide them in settings."""

from typing import Any

from django.views.debug import get_default_exception_reporter_filter


def mask(value: Any) -> Any:
    """A copy of a JSON value, with stars for whatever lies under a secret-looking key.

    The keys are those of the project's DEFAULT_EXCEPTION_REPORTER_FILTER.
    """
    reporter_filter: Any = get_default_exception_reporter_filter()
    return reporter_filter.cleanse_setting("", value)
