"""What this process's code offers and asks for: handlers and declared schedules, in memory."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ImproperlyConfigured

from ..exceptions import PermanentError, RetryableError
from . import conf, options, payload_types
from .limits import Limit
from .masking import mask
from .payloads import Payload, read_json
from .runs import Claim

if TYPE_CHECKING:
    from ..scheduling.definitions import Definition


@dataclass(frozen=True)
class Handler:
    name: str
    function: Callable[..., Any]
    options: Mapping[str, Any]

    @cached_property
    def signature(self) -> inspect.Signature:
        # A decorator may supply arguments, as a mock.patch does, so judge what is really called.
        return inspect.signature(self.function, follow_wrapped=False)

    def usage(self) -> str:
        """How it is called, for people to read. So a default that is a secret is masked."""
        parameters = [
            each.replace(default=mask({name: each.default})[name])
            if isinstance(each.default, str | bytes | dict | list)
            else each
            for name, each in self.signature.parameters.items()
        ]
        return f"{self.name}{inspect.Signature(parameters)}"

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
        self.signature.bind(**payload)

    def require_fit(self, payload: Payload) -> None:
        if misfit := self.misfit(payload):
            raise PermanentError(misfit)

    def call(self, claim: Claim) -> Any:
        self.require_fit(arguments := self.arguments(claim))
        return self.function(**arguments)

    def arguments(self, claim: Claim) -> Any:
        return payload_types.restore(claim.read_payload(), read_json(claim.types_json or "null"))


handlers: dict[str, Handler] = {}
declarations: dict[str, Definition] = {}
declared_twice: set[str] = set()


def register(handler: Handler) -> None:
    # The same function again is a module imported twice, which does no harm.
    holder = handlers.get(handler.name)
    if holder and holder.origin != handler.origin:
        raise ImproperlyConfigured(
            f"Two handlers are named {handler.name!r}: {holder.origin} and {handler.origin}."
        )
    handlers[handler.name] = handler


def declare(definition: Definition) -> None:
    # Keyed by name, because tests that override INSTALLED_APPS run ready() again.
    if declarations.get(definition.name, definition) != definition:
        declared_twice.add(definition.name)
    declarations[definition.name] = definition


def resolve_options(job_name: str, given: Mapping[str, Any] | None = None) -> options.Resolved:
    """The options for a job: those `given`, then its handler's, then the settings."""
    handler = handlers.get(job_name)
    own = handler.options if handler else {}
    merged = {**conf.settings().option_defaults, **own, **(given or {})}
    return options.Resolved._make([merged[name] for name in options.Resolved._fields])


def limit_of(job_name: str) -> Limit | None:
    return handler.limit if (handler := handlers.get(job_name)) else None


def limits() -> dict[str, Limit]:
    """By job name."""
    return {name: handler.limit for name, handler in handlers.items() if handler.limit}


def key_of(limit: Limit, job_name: str, payload: Any) -> str | None:
    handler = handlers.get(job_name)
    return limit.key_in(handler.by_name(payload) if handler else payload)
