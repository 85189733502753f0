"""What every route does: check the method and permission, read the input, and send JSON errors.

An unknown field or parameter is refused, never ignored.
"""

import reprlib
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from django import db
from django.core.exceptions import BadRequest, ObjectDoesNotExist, SuspiciousOperation
from django.http import HttpRequest, HttpResponse, JsonResponse, UnreadablePostError
from django.http.multipartparser import MultiPartParserError
from django.utils.log import log_response
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt

from ..engine.conflict import JobConflict
from ..exceptions import InvalidInputError, did_you_mean
from ..handlers.parameters import loads
from ..monitoring import documents
from ..util import logs
from . import access
from .errors import Refusal

logger = logs.get_logger("api")

View = Callable[..., HttpResponse]

MAX_BODY_SIZE = 16 * 1024
_FORMS = ("application/x-www-form-urlencoded", "multipart/form-data")
_UNREADABLE = (BadRequest, MultiPartParserError, SuspiciousOperation, UnreadablePostError)


class Call(NamedTuple):
    """An authorized request, with its parsed input."""

    request: HttpRequest
    user: Any
    parameters: dict[str, str]
    body: dict[str, Any]


class Operation(NamedTuple):
    perform: View  # Takes a Call, and what the URL has captured.
    permission: str
    parameters: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()
    or_runs_jobs: bool = False  # See `access.authorize`.


def route(**operations: Operation) -> View:
    """A view with an operation for each HTTP method."""

    @endpoint
    def view(request: HttpRequest, **captured: Any) -> HttpResponse:
        operation = operations[method_of(request, *operations)]
        # Check the size first, because the CSRF check parses a form of any size.
        declared_size = request.META.get("CONTENT_LENGTH") or "0"
        _check_size(whole_number("Content-Length", declared_size, minimum=0))
        user = access.authorize(request, operation.permission, or_runs_jobs=operation.or_runs_jobs)
        parameters = _parameters(request, operation.parameters)
        body = _body(request, operation.fields)
        return operation.perform(Call(request, user, parameters, body), **captured)

    return view


def method_of(request: HttpRequest, *allowed: str) -> str:
    method = "GET" if request.method == "HEAD" else str(request.method)
    if method not in allowed:
        raise Refusal(405, f"Use {' or '.join(allowed)}.", {"Allow": ", ".join(allowed)})
    return method


def endpoint(respond: View) -> View:
    """Wrap a view so that it always answers in JSON, never with a login redirect or a page."""

    @never_cache
    @csrf_exempt  # `access.authorize` checks the CSRF token of a request that uses a session.
    def view(request: HttpRequest, **captured: Any) -> HttpResponse:
        response = _answer(respond, request, captured)
        if response.status_code in (501, 503):
            # Django would log it as an error, and so mail ADMINS for each probe of a monitor.
            log_response("Unavailable: %s", request.path, response=response, level="warning")
        return response

    view.login_required = False  # type: ignore[attr-defined]
    # In an outage, ATOMIC_REQUESTS would raise before the view could answer 503.
    for alias in db.connections:
        db.transaction.non_atomic_requests(alias)(view)
    return view


def _answer(respond: View, request: HttpRequest, captured: dict[str, Any]) -> HttpResponse:
    try:
        return respond(request, **captured)
    except Refusal as caught:
        refusal = caught
    except InvalidInputError as error:
        refusal = Refusal(400, str(error))
    except ObjectDoesNotExist as error:
        refusal = Refusal(404, str(error))
    except JobConflict as conflict:
        refusal = Refusal(409, str(conflict), holder=documents.job(conflict.job))
    except _UNREADABLE as error:
        refusal = Refusal(400, f"The request cannot be read: {error}")
    except db.Error as error:
        logger.warning("The API cannot use the database: %s", error)
        refusal = Refusal(503, "The database cannot be used.")
    body = {"error": str(refusal), **refusal.details}
    return JsonResponse(body, status=refusal.status, headers=refusal.headers)


def _check_size(size: int) -> None:
    if size > MAX_BODY_SIZE:
        raise Refusal(413, f"The body is larger than {MAX_BODY_SIZE} bytes.")


def _body(request: HttpRequest, fields: Collection[str]) -> dict[str, Any]:
    """Parse the body as a JSON object with only these fields. An empty body counts as {}."""
    if request.method == "POST" and request.content_type in _FORMS:
        _refuse_unknown("field", request.POST.keys() - {"csrfmiddlewaretoken"}, ())
        return {}
    text = request.read(MAX_BODY_SIZE + 1)
    _check_size(len(text))
    try:
        given = loads(text.strip() or "{}")
    except RecursionError:
        raise Refusal(400, "The body is nested too deeply.") from None
    except ValueError as error:
        raise Refusal(400, f"The body is not JSON: {error}.") from None
    if not isinstance(given, dict):
        raise Refusal(400, "The body must be a JSON object.")
    _refuse_unknown("field", given, fields)
    return given


def _parameters(request: HttpRequest, names: Collection[str]) -> dict[str, str]:
    """The query string's values, for these names. An empty one counts as absent."""
    _refuse_unknown("parameter", request.GET, names)
    given = {}
    for name, (value, *others) in request.GET.lists():
        if others:
            raise InvalidInputError(name, "it is given more than once.")
        if value.strip():
            given[name] = value.strip()
    return given


def whole_number(name: str, text: str, *, minimum: int = 1, maximum: int = 2**63 - 1) -> int:
    if not (text.isdecimal() and len(text) < 20 and minimum <= int(text) <= maximum):
        reason = f"{reprlib.repr(text)} is not a whole number from {minimum} to {maximum}."
        raise InvalidInputError(name, reason)
    return int(text)


def _refuse_unknown(kind: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            hint = did_you_mean(name, known) or f" It takes: {', '.join(known) or 'none'}."
            raise Refusal(400, f"This route has no {kind} {reprlib.repr(name)}.{hint}")
