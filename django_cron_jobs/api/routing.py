"""What every route has in common: its methods, its permissions, and errors in JSON."""

from collections.abc import Callable
from typing import Any, NamedTuple

from django import db
from django.core.exceptions import BadRequest, ObjectDoesNotExist, SuspiciousOperation
from django.http import HttpRequest, HttpResponse, JsonResponse, UnreadablePostError
from django.http.multipartparser import MultiPartParserError
from django.utils.log import log_response
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt

from ..engine.conflict import JobConflict
from ..exceptions import InvalidInputError
from ..monitoring import documents
from ..util import logs
from . import access, inputs
from .errors import Refusal

logger = logs.get_logger("api")

View = Callable[..., HttpResponse]

_UNREADABLE = (BadRequest, MultiPartParserError, SuspiciousOperation, UnreadablePostError)


class Call(NamedTuple):
    """A request that has been admitted, and whose input has been read."""

    request: HttpRequest
    user: Any
    parameters: dict[str, str]
    body: dict[str, Any]


class Operation(NamedTuple):
    perform: View  # Takes a Call, and what the URL has captured.
    permission: str
    parameters: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()


def route(**operations: Operation) -> View:
    """A view with an operation for each HTTP method."""

    @endpoint
    def view(request: HttpRequest, **captured: Any) -> HttpResponse:
        operation = operations[method_of(request, *operations)]
        inputs.check_size(inputs.declared_size(request))  # Before the CSRF check parses a form.
        user = access.authorize(request, operation.permission)
        parameters = inputs.parameters(request, operation.parameters)
        body = inputs.body(request, operation.fields)
        return operation.perform(Call(request, user, parameters, body), **captured)

    return view


def method_of(request: HttpRequest, *allowed: str) -> str:
    method = "GET" if request.method == "HEAD" else str(request.method)
    if method not in allowed:
        raise Refusal(405, f"Use {' or '.join(allowed)}.", {"Allow": ", ".join(allowed)})
    return method


def endpoint(respond: View) -> View:
    """Make a view that answers for itself, where middleware would redirect or render a page."""

    @never_cache
    @csrf_exempt  # access.authorize checks it, for sessions.
    def view(request: HttpRequest, **captured: Any) -> HttpResponse:
        response = _answer(respond, request, captured)
        if response.status_code in (501, 503):
            # Django would log it as an error, and so mail ADMINS for each probe of a monitor.
            log_response("Unavailable: %s", request.path, response=response, level="warning")
        return response

    view.login_required = False  # type: ignore[attr-defined]
    for alias in db.connections:  # ATOMIC_REQUESTS would fail on an outage before we could answer.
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
