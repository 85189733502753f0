"""`@job` and `register_command`, and the enqueue methods that they put on a handler."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, Unpack, cast, overload

from asgiref.sync import sync_to_async

from .exceptions import InvalidInputError
from .handlers import options, parameters, registry
from .handlers.commands import command_handler
from .handlers.options import OPTIONS, EnqueueOptions, HandlerOptions
from .handlers.payloads import Payload
from .util import values

if TYPE_CHECKING:
    from .models import Job

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


@dataclass(frozen=True)
class Enqueuer(Generic[P]):
    """Enqueues one handler's jobs with a fixed set of options."""

    handler: registry.Handler
    options: EnqueueOptions = field(default_factory=EnqueueOptions)

    def using(self, **options: Unpack[EnqueueOptions]) -> Enqueuer[P]:
        return replace(self, options=self.options | options)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        from .models import Job  # This module is imported before the models can be.

        [payload] = self._that_fit([self._payload(args, kwargs)])
        return Job.objects.enqueue(self.handler.name, payload, **self.options)

    def enqueue_many(self, payloads: Iterable[Payload]) -> list[Job]:
        from .models import Job

        return Job.objects.enqueue_many(self.handler.name, self._that_fit(payloads), **self.options)

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        return await sync_to_async(lambda: self.enqueue(*args, **kwargs))()

    async def aenqueue_many(self, payloads: Iterable[Payload]) -> list[Job]:
        return await sync_to_async(self.enqueue_many)(payloads)

    def _that_fit(self, payloads: Iterable[Payload]) -> Iterator[Payload]:
        """Refuse a payload that could only become a dead letter."""
        checked = set()
        for payload in payloads:
            if isinstance(payload, dict) and (keys := tuple(payload)) not in checked:
                if misfit := self.handler.misfit(payload):
                    raise InvalidInputError("payload", misfit)
                checked.add(keys)
            yield payload

    def _payload(self, args: tuple[Any, ...], kwargs: Payload) -> Payload:
        if not args:
            return kwargs
        signature = parameters.signature_of(self.handler.function)
        named = signature.bind_partial(*args).arguments
        for each in map(signature.parameters.__getitem__, named):
            if each.kind == each.VAR_POSITIONAL:
                problem = f"a job's arguments go by name, which the parameter {each} cannot take."
                raise InvalidInputError("payload", f"{problem} Take a list, or name each one.")
        for name in named.keys() & kwargs.keys():
            raise TypeError(f"{self.handler.name} got multiple values for argument {name!r}")
        return named | kwargs


class JobFunction(Protocol[P, R_co]):
    """A handler as `@job` returns it: the function itself, with the methods that enqueue it."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job: ...
    def enqueue_many(self, payloads: Iterable[Payload]) -> list[Job]: ...
    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job: ...
    async def aenqueue_many(self, payloads: Iterable[Payload]) -> list[Job]: ...
    def using(self, **options: Unpack[EnqueueOptions]) -> Enqueuer[P]: ...


@overload
def job(name: Callable[P, R_co], /) -> JobFunction[P, R_co]: ...
@overload
def job(
    name: str | None = None, **given: Unpack[HandlerOptions]
) -> Callable[[Callable[P, R_co]], JobFunction[P, R_co]]: ...
def job(name: Any = None, **given: Unpack[HandlerOptions]) -> Any:
    """Register a function as a handler, under `name` or else under its dotted path."""
    caller = sys._getframe(1)
    place = caller.f_code.co_filename, caller.f_lineno

    def decorate(function: Callable[P, R_co]) -> JobFunction[P, R_co]:
        path = f"{function.__module__}.{function.__qualname__}"
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidInputError(
                "handler", f"{path} is a generator, so a call would run nothing."
            )
        job_name = values.name("name", path if name is None or callable(name) else name)
        register(registry.FunctionHandler(job_name, function, options.clean(given, OPTIONS), place))
        return cast(JobFunction[P, R_co], function)

    return decorate(name) if callable(name) else decorate


def register_command(name: str, **given: Unpack[HandlerOptions]) -> JobFunction[..., None]:
    """Register a management command as the handler of that name.

    Its payload is `{"args": [...]}`: what would follow the name on a command line.
    """
    return register(command_handler(values.name("name", name), options.clean(given, OPTIONS)))


def register(handler: registry.Handler) -> JobFunction[..., Any]:
    """Register a handler, and give its function the methods that enqueue it."""
    registry.register(handler)
    enqueuer: Enqueuer[...] = Enqueuer(handler)
    for method in "enqueue", "enqueue_many", "aenqueue", "aenqueue_many", "using":
        setattr(handler.function, method, getattr(enqueuer, method))
    return cast("JobFunction[..., Any]", handler.function)
