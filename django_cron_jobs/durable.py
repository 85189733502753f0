"""What a handler calls to save its work, so that a later attempt resumes and does not begin again.

Outside a job there is nothing to save to. The engine is imported only inside one, because this
module is imported before the models can be.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext, suppress
from datetime import timedelta
from inspect import isawaitable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple, cast, overload

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.db import DEFAULT_DB_ALIAS, transaction

from .exceptions import InvalidInputError, InvalidStepError
from .handlers import iteration, payloads
from .handlers.context import current
from .states import StepKind
from .util import clock, values

if TYPE_CHECKING:
    from django.db.models import QuerySet

    from .engine.jobs.journal import Journal
    from .models import Job

_DEFERRED = {AsyncGeneratorType, CoroutineType, GeneratorType}
T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


def step(
    name: str, function: Callable[[*Arguments], T], /, *args: *Arguments, atomic: bool = False
) -> T:
    """Call the function and save its result. A later attempt gets that result without the call.

    With `atomic`, the function's writes and the saving are one commit.
    """
    if not (journal := _journal(name)):
        with transaction.atomic(DEFAULT_DB_ALIAS) if atomic else nullcontext():
            return function(*args)
    result: T
    if saved := journal.begin(name, StepKind.STEP, is_atomic=atomic):
        result = payloads.restore(saved.result, saved.result_types)
        return result
    with journal.inside(name), journal.transaction(name) if atomic else nullcontext():
        result = journal.finish(name, StepKind.STEP, function(*args))
    journal.hand_back_if_stopping()
    return result


@overload
async def astep(
    name: str, function: Callable[[*Arguments], Awaitable[T]], /, *args: *Arguments
) -> T: ...
@overload
async def astep(name: str, function: Callable[[*Arguments], T], /, *args: *Arguments) -> T: ...


async def astep(name: str, function: Callable[[*Arguments], Any], /, *args: *Arguments) -> Any:
    """`step`, for an async handler. The function may be async or not."""

    async def call() -> Any:
        called = function if iscoroutinefunction(function) else sync_to_async(function)
        returned = await called(*args)
        return await returned if isawaitable(returned) else returned

    if not (journal := await sync_to_async(_journal)(name)):
        return await call()
    if saved := await sync_to_async(journal.begin)(name, StepKind.STEP):
        return payloads.restore(saved.result, saved.result_types)
    journal.calls_under_way += 1
    try:
        with journal.inside(name):
            result = await sync_to_async(journal.finish)(name, StepKind.STEP, await call())
    finally:
        journal.calls_under_way -= 1
    await sync_to_async(journal.hand_back_if_stopping)()
    return result


@overload
def each(
    name: str,
    items: Iterable[T],
    function: Callable[[T], object],
    /,
    *,
    size: None = None,
    atomic: bool = False,
) -> int: ...
@overload
def each(
    name: str,
    items: Iterable[T],
    function: Callable[[list[T]], object],
    /,
    *,
    size: int,
    atomic: bool = False,
) -> int: ...


def each(
    name: str,
    items: Any,
    function: Callable[[Any], object],
    /,
    *,
    size: int | None = None,
    atomic: bool = False,
) -> int:
    """Call the function with each item, or with lists of `size`, and resume where it was.

    Returns how many items all attempts have done. With `atomic`, each call commits exactly once.
    """
    journal, walk = _journal(name), iteration.walk(name, items, size, atomic)
    function = _refusing_to_defer(name, function)
    if not journal:
        return _each_unsaved(walk, function, atomic)
    from .engine.jobs.loop import Loop

    saved = journal.begin(name, StepKind.EACH, is_atomic=atomic)
    if saved and saved.finished_at:
        return int(saved.result)
    with journal.inside(name):
        done = Loop(journal, name, walk, saved).run(function, atomic=atomic)
    journal.hand_back_if_stopping()
    return done


def _refusing_to_defer(name: str, function: Callable[[Any], object]) -> Callable[[Any], None]:
    def call(item: object) -> None:
        if type(returned := function(item)) in _DEFERRED:
            if isinstance(returned, CoroutineType):
                returned.close()  # Or Python would warn that it was never awaited.
            raise InvalidStepError.of(
                name, "its function is async or a generator, so it ran nothing."
            )

    return call


def _each_unsaved(walk: iteration.Walk, function: Callable[[Any], object], atomic: bool) -> int:
    done = 0
    for _, count, argument in walk.calls(None):
        with transaction.atomic(DEFAULT_DB_ALIAS) if atomic else nullcontext():
            if atomic:
                count, argument = walk.lock(count, argument)
            if count:
                function(argument)
        done += count
    return done


def checkpoint(state: object) -> None:
    """Save a value of the handler's own, which `current_job().state` gives to later attempts."""
    if journal := _open_journal(""):
        journal.checkpoint(state)


def sleep(name: str, delay: values.Duration) -> None:
    """Free the process for this long. The handler is then called again, and passes this step."""
    journal = _journal_for_waiting(name)
    try:
        ends_at = clock.now() + timedelta(seconds=values.seconds("delay", delay))
    except InvalidInputError as error:
        raise InvalidStepError.of(name, f"the delay {error.reason}") from None
    saved = journal.begin(name, StepKind.SLEEP)
    if saved and saved.finished_at:
        return
    with journal.inside(name):
        if saved and saved.ends_at:
            ends_at = saved.ends_at
        else:
            journal.save(name, StepKind.SLEEP, ends_at=ends_at)
        if ends_at > clock.now():
            journal.suspend(ends_at)
        journal.finish(name, StepKind.SLEEP)
    journal.hand_back_if_stopping()


def gather(
    name: str,
    function: Callable[[*Arguments], Job | Iterable[Job]],
    /,
    *args: *Arguments,
    check: bool = True,
) -> QuerySet[Job]:
    """Make the new jobs that the function returns this job's children, and wait until all end.

    With `check`, it raises ChildJobsFailed unless each has completed or is a resolved dead letter.
    """
    journal = _journal_for_waiting(name)
    from .engine.jobs import gathering

    return gathering.gather(journal, name, lambda: function(*args), check=check)


def _journal(name: str) -> Journal | None:
    try:
        values.name("name", name)
    except InvalidInputError as error:
        raise InvalidStepError("a step's name", error.reason) from None
    return _open_journal(name)


def _open_journal(name: str) -> Journal | None:
    context = current.get()
    if not (context and context.claim.token):  # Under `testing.as_job` there is no claim.
        return None
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        raise InvalidStepError.of(name, "an async handler can save only with `await astep()`.")
    return cast("Journal", context.journal)


def _journal_for_waiting(name: str) -> Journal:
    if not (journal := _journal(name)):
        raise InvalidStepError.of(name, "only a job can wait. Enqueue this function to run it.")
    if not journal.context.claim.options.atomic:  # For that, `begin` has a better message.
        journal.refuse_to_wait_in_a_transaction(name)
    return journal
