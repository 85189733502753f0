"""The handlers that this process knows, by job name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property, lru_cache
from itertools import repeat
from typing import Any

from asgiref.sync import iscoroutinefunction
from django.core.exceptions import ImproperlyConfigured

from ..exceptions import InvalidInputError, PermanentError, RetryableError
from ..util.masking import NO_SECRETS, STARS, Masker, Secrets, mask_named, may_hold_secrets
from ..util.text import first_paragraph
from . import options, parameters, wrappers
from .attempts import Claim
from .context import JobContext
from .limits import Limit
from .parameters import Parameter
from .payloads import POSITIONAL, Payload, read_json


@dataclass(frozen=True)
class Handler:
    name: str
    function: Callable[..., Any]
    options: Mapping[str, Any]

    @property
    def target(self) -> Callable[..., Any]:
        """What a job calls."""
        return self.function

    @property
    def signature(self) -> inspect.Signature:
        return _signature_of(self.target)

    @property
    def parameters(self) -> list[inspect.Parameter]:
        """The parameters that a payload fills, as the function below any decorators names them."""
        return list(parameters.signature_of(self.function).parameters.values())

    @cached_property
    def inputs(self) -> list[Parameter]:
        """The parameters that a payload can name, with their resolved annotations."""
        return parameters.describe(self.function, self.parameters)

    def summary(self) -> str:
        return first_paragraph(inspect.getdoc(self.function) or "")

    def usage(self) -> str:
        """The signature for people to read, with secret defaults masked."""
        shown = [
            each.replace(default=mask_named(name, each.default))
            if isinstance(each.default, str | bytes | dict | list)
            else each
            for name, each in self.signature.parameters.items()
        ]
        return f"{self.name}{inspect.Signature(shown)}"

    @property
    def origin(self) -> str:
        function = inspect.unwrap(self.function)
        line = getattr(getattr(function, "__code__", None), "co_firstlineno", "?")
        return f"{function.__module__}.{function.__qualname__} (line {line})"

    @property
    def limit(self) -> Limit | None:
        return self.options.get("limit")

    def retries(self, error: BaseException) -> bool:
        chosen = RetryableError, self.options.get("retry_on", BaseException)
        return isinstance(error, chosen) and not isinstance(error, PermanentError)

    def by_name(self, payload: Any) -> Any:
        """The arguments in a stored payload, each under its parameter's name."""
        return payload

    def misfit(self, payload: Payload) -> str | None:
        """Why the handler cannot be called with `payload`, if it cannot."""
        try:
            self.bind(payload)
        except TypeError as error:
            given = ", ".join(payload) if isinstance(payload, dict) else None
            return (
                f"The payload does not fit {self.usage()}: {error}. "
                f"Its keys are: {given or 'none'}."
            )
        return None

    def bind(self, payload: Payload) -> None:
        _check_call(self.target, *dict(**payload))

    def require_fit(self, payload: Payload) -> None:
        if misfit := self.misfit(payload):
            raise PermanentError(misfit)

    def call(self, context: JobContext) -> Any:
        self.require_fit(arguments := self.arguments(context.claim))
        return context.wait_for(self.target(**arguments))

    def arguments(self, claim: Claim) -> Any:
        return self.with_types(claim.read_typed_payload(), claim)

    def with_types(self, arguments: Any, claim: Claim) -> Any:
        """Convert the arguments that a person or a schedule gave as text."""
        zone = arguments and isinstance(arguments, dict) and parameters.zone_of(claim)
        return parameters.read_stored(self.inputs, arguments, zone) if zone else arguments

    def mistyped(self, payload: Payload, zone: tzinfo) -> str | None:
        """Why some text in `payload` cannot be read as its parameter's type, if it cannot."""
        try:
            parameters.read(self.inputs, payload, zone)
        except InvalidInputError as error:
            return error.reason
        return None


@dataclass(frozen=True)
class FunctionHandler(Handler):
    """A function that `@job` has registered."""

    place: tuple[str, int]  # The file and the line of that `@job`.

    @property
    def target(self) -> Callable[..., Any]:
        # Not cached, because the decorators above @job are applied only after it has run.
        return wrappers.outermost(self.function) or self.function

    @property
    def has_unknown_wrapper(self) -> bool:
        return not wrappers.outermost(self.function) and wrappers.is_below_another_decorator(
            *self.place
        )


@lru_cache(maxsize=1024)
def _check_call(target: Callable[..., Any], *names: str) -> None:
    _signature_of(target).bind(**dict.fromkeys(names))


@lru_cache(maxsize=1024)
def _signature_of(target: Callable[..., Any]) -> inspect.Signature:
    # Stop at a decorator, since one such as mock.patch may supply arguments. A context manager
    # that is used as one, such as transaction.atomic, is known to pass them on unchanged.
    called = inspect.unwrap(target, stop=lambda each: not _is_from_contextlib(each))
    return parameters.signature_of(called, follow_wrapped=False)


def _is_from_contextlib(function: Callable[..., Any]) -> bool:
    return getattr(function, "__globals__", {}).get("__name__") == "contextlib"


handlers: dict[str, Handler] = {}


def register(handler: Handler) -> None:
    if handler.options.get("atomic") and iscoroutinefunction(handler.function):
        problem = f"{handler.origin} is async, and Django's transactions are not."
        raise InvalidInputError("atomic", problem)
    # The same function again is a module imported twice, which does no harm.
    holder = handlers.get(handler.name)
    if holder and holder.origin != handler.origin:
        raise ImproperlyConfigured(
            f"Two handlers are named {handler.name!r}: {holder.origin} and {handler.origin}."
        )
    handlers[handler.name] = handler


def resolve_options(job_name: str, given: Mapping[str, Any] | None = None) -> options.Resolved:
    """The options for a job: those `given`, then its handler's, then the settings."""
    handler = handlers.get(job_name)
    return options.resolve(handler.options if handler else {}, given or {})


def options_of(job_name: str, row: object) -> options.Resolved:
    """`resolve_options`, given those that are set on a job's or a schedule's row."""
    return resolve_options(job_name, options.set_on(row))


def limit_of(job_name: str) -> Limit | None:
    return handler.limit if (handler := handlers.get(job_name)) else None


def limits() -> dict[str, Limit]:
    """The limit of each job name that has one."""
    return {name: handler.limit for name, handler in handlers.items() if handler.limit}


def secrets_of(job_name: str, payload_json: str) -> Secrets:
    """The secret values in a job's payload."""
    if POSITIONAL not in payload_json and not may_hold_secrets(payload_json):
        return NO_SECRETS
    return _mask_by_names(job_name, read_json(payload_json))[1]


def masked_payload(job_name: str, payload: Any) -> Any:
    """A payload as it may be shown: a secret is also hidden where another value repeats it."""
    masked, secrets = _mask_by_names(job_name, payload)
    try:
        return secrets.hide_in(masked) if secrets else masked
    except RecursionError:
        return STARS


def _mask_by_names(job_name: str, payload: Any) -> tuple[Any, Secrets]:
    masker = Masker()
    try:
        masked = masker.mask(payload)
        if isinstance(masked, dict) and isinstance(args := masked.get(POSITIONAL), list):
            for place, name in zip(range(len(args)), _positional_names(job_name), strict=False):
                args[place] = masker.mask({name: args[place]})[name]
        return masked, Secrets(masker.hidden)
    except RecursionError:
        return STARS, NO_SECRETS


def _positional_names(job_name: str) -> Iterator[str]:
    handler = handlers.get(job_name)
    for each in handler.parameters if handler else ():
        if each.kind == each.VAR_POSITIONAL:
            yield from repeat(each.name)
        elif each.kind < each.VAR_POSITIONAL:
            yield each.name
    yield from repeat("secret")  # An argument whose name is unknown here may be one.


def key_of(limit: Limit, job_name: str, payload: Any) -> str | None:
    handler = handlers.get(job_name)
    return limit.key_in(handler.by_name(payload) if handler else payload)
