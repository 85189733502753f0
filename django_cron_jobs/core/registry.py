"""What this process's code offers and asks for: handlers and declared schedules, in memory."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ImproperlyConfigured

from ..exceptions import PermanentError
from . import conf, options
from .payloads import Payload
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

    @property
    def origin(self) -> str:
        function = inspect.unwrap(self.function)
        line = getattr(getattr(function, "__code__", None), "co_firstlineno", "?")
        return f"{function.__module__}.{function.__qualname__} (line {line})"

    def misfit(self, payload: Payload) -> str | None:
        """Why the handler cannot be called with `payload`, if it cannot."""
        try:
            self.bind(payload)
        except TypeError as error:
            given = ", ".join(payload) if isinstance(payload, dict) else None
            return (
                f"The payload does not fit {self.name}{self.signature}: {error}. "
                f"Its keys are: {given or 'none'}."
            )
        return None

    def bind(self, payload: Payload) -> None:
        self.signature.bind(**payload)

    def require_fit(self, payload: Payload) -> None:
        if misfit := self.misfit(payload):
            raise PermanentError(misfit)

    def call(self, claim: Claim) -> Any:
        self.require_fit(payload := claim.read_payload())
        return self.function(**payload)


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
    return options.Resolved(**{**conf.settings().option_defaults, **own, **(given or {})})
