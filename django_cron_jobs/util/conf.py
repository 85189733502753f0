"""The CRON_JOBS setting."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from datetime import timedelta
from functools import cache, partial
from typing import Any, TypeVar

from django.conf import settings as django_settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from ..exceptions import InvalidInputError, did_you_mean
from . import values
from .masking import STARS

T = TypeVar("T")


def _key(default: T, clean: Callable[..., T], **limits: Any) -> T:
    return field(default=default, metadata={"clean": partial(clean, **limits)})


def _dotted_path(key: str, value: object) -> str | None:
    if value is None or (isinstance(value, str) and "." in value):
        return value
    raise InvalidInputError(key, f"{value!r} is not a dotted path, such as 'myapp.auth.api_user'.")


def _dotted_paths(key: str, value: object) -> tuple[str, ...]:
    if isinstance(value, list | tuple) and all(type(each) is str and "." in each for each in value):
        return tuple(value)
    raise InvalidInputError(key, f"{value!r} is not a list of dotted paths to classes.")


class _Hidden(str):
    """Django's error reports print settings and local variables with `repr`."""

    def __repr__(self) -> str:
        return repr(STARS)


def hide_ping_url() -> None:
    """Keep PING_URL out of Django's error reports, whose filter does not know that name."""
    given = getattr(django_settings, "CRON_JOBS", None)
    if isinstance(given, Mapping) and type(url := given.get("PING_URL")) is str and url:
        django_settings.CRON_JOBS = {**given, "PING_URL": _Hidden(url)}


def _secret_url(key: str, value: object) -> str | None:
    if value is None or isinstance(value, str):
        url = (value or "").strip()
        if not url or re.fullmatch(r"(?i:https?)://[^\s/@]+(/[!-~]*)?", url):
            return _Hidden(url) or None
    raise InvalidInputError(key, "it is not an http:// or https:// URL, in ASCII and with no user.")


@dataclass(frozen=True, eq=False)
class Settings:
    """One attribute for each key of CRON_JOBS. Durations are in seconds."""

    max_attempts: int = _key(3, values.integer, minimum=1)
    retry_delay: float = _key(10.0, values.seconds)
    max_retry_delay: float = _key(3600.0, values.seconds)
    timeout: float = _key(3600.0, values.seconds)
    poll_interval: float = _key(1.0, values.seconds, minimum=0.001)
    worker_timeout: float = _key(30.0, values.seconds, minimum=0.5)
    shutdown_grace: float = _key(25.0, values.seconds)
    missed_run_grace: float = _key(60.0, values.seconds)
    unknown_job_grace: float = _key(900.0, values.seconds)
    keep_finished: float = _key(timedelta(days=14).total_seconds(), values.seconds)
    succeed_within: float = _key(86_400.0, values.seconds)
    max_queue_lag: float = _key(3600.0, values.seconds)
    ping_url: str | None = _key(None, _secret_url)
    dlq_alert_threshold: int = _key(0, values.integer, minimum=0)
    alert_reminder_interval: float = _key(86_400.0, values.seconds, minimum=1)
    api_authenticator: str | None = _key(None, _dotted_path)
    middleware: tuple[str, ...] = _key((), _dotted_paths)
    recycle_after_jobs: int = _key(10_000, values.integer, minimum=1)
    recycle_after_mb: int = _key(256, values.integer, minimum=1)
    start_method: str = _key("auto", values.choice, choices=("auto", "fork", "spawn"))
    notify: bool = _key(True, values.boolean)

    @property
    def heartbeat_interval(self) -> float:
        return self.worker_timeout / 6


@cache
def settings() -> Settings:
    clean, problems = read()
    if problems:
        raise ImproperlyConfigured(" ".join(problems))
    return Settings(**clean)


def read() -> tuple[dict[str, Any], list[str]]:
    """The valid values in CRON_JOBS, and an error message for each invalid one."""
    given = getattr(django_settings, "CRON_JOBS", {})
    if not isinstance(given, Mapping):
        return {}, [f"CRON_JOBS must be a dict, not a {type(given).__name__}."]
    cleaners = {key.name.upper(): key.metadata["clean"] for key in fields(Settings)}
    clean, problems = {}, []
    for key, value in given.items():
        if key not in cleaners:
            problems.append(f"CRON_JOBS has no key {key!r}.{did_you_mean(str(key), cleaners)}")
            continue
        try:
            clean[key.lower()] = cleaners[key](f"CRON_JOBS[{key!r}]", value)
        except InvalidInputError as error:
            problems.append(str(error))
    return clean, problems


@receiver(setting_changed)
def _forget_settings(setting: str, **kwargs: Any) -> None:
    if setting == "CRON_JOBS":
        settings.cache_clear()
        hide_ping_url()
