"""Authentication and permissions for the API. The permissions are the same as the admin's."""

from typing import Any

from django import db
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import CsrfViewMiddleware
from django.utils.module_loading import import_string

from ..engine.jobs import by_hand
from ..util import conf, logs
from .errors import Refusal

logger = logs.get_logger("api")


def authorize(request: HttpRequest, permission: str, *, or_runs_jobs: bool = False) -> Any:
    """The staff user behind a request, if they have `permission`. Raises Refusal otherwise.

    `or_runs_jobs` also admits whoever may run some job by hand. The view must then limit them.
    """
    session_user = getattr(request, "user", None)
    user = _ask_authenticator(request) or session_user
    if user is None or not user.is_authenticated:
        challenge = "Token" if conf.settings().api_authenticator else "Session"
        raise Refusal(401, "Authentication is required.", {"WWW-Authenticate": challenge})
    if not (user.is_active and getattr(user, "is_staff", False)):
        raise Refusal(403, "Only active staff users may use this API.")
    if not (is_permitted(user, permission) or (or_runs_jobs and by_hand.permitted(user))):
        raise Refusal(403, f"This needs the permission django_cron_jobs.{permission}.")
    if user is session_user:  # A forged request can carry a cookie, but not an API token.
        _CsrfCheck(lambda request: HttpResponse()).process_view(request, authorize, (), {})
    return user


def is_permitted(user: Any, permission: str) -> bool:
    accepted = {permission, permission.replace("view_", "change_")}
    return any(user.has_perm(f"django_cron_jobs.{each}") for each in accepted)


def _ask_authenticator(request: HttpRequest) -> Any:
    path = conf.settings().api_authenticator
    try:
        return import_string(path)(request) if path else None
    except db.Error:
        raise
    except Exception:
        logger.exception("API_AUTHENTICATOR %s raised an exception, so it admits nobody", path)
        return None


class _CsrfCheck(CsrfViewMiddleware):
    def _reject(self, request: HttpRequest, reason: str) -> None:
        raise Refusal(403, f"The CSRF check failed: {reason}")
