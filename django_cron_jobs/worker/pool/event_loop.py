"""One event loop for the life of a child, so that a module's async client works in every job."""

import asyncio
import os
import threading
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NoReturn

from asgiref.sync import SyncToAsync, async_to_sync

from . import thread_locals

_SECONDS_FOR_LEFTOVERS = 1
_TASKS = "the event loop, by leaving tasks running"


class EventLoop:
    """Runs async handlers in a loop thread, while the main thread serves `sync_to_async`.

    Sync and async handlers therefore use the same database connections, which the child resets.
    """

    def __init__(self) -> None:
        self.awaitable: Awaitable[Any] | None = None  # The running handler.
        self._loop: asyncio.AbstractEventLoop | None = None
        self._task: asyncio.Task[Any] | None = None
        self._executor: ThreadPoolExecutor | None = None
        self._thread_locals: thread_locals.Snapshot | None = None  # Those of the loop's thread.

    @property
    def was_used(self) -> bool:
        return self._executor is not None

    def run(self, awaitable: Awaitable[Any]) -> Any:
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            threading.Thread(
                target=_run_forever, args=[self._loop], name="event-loop", daemon=True
            ).start()
        # Use new threads for each job, so that `to_thread` cannot reuse an earlier job's
        # connections.
        self._executor = ThreadPoolExecutor(thread_name_prefix="asyncio")
        self._loop.set_default_executor(self._executor)
        # Make `async_to_sync` use our loop, through the thread-local that `sync_to_async` sets.
        hint = vars(SyncToAsync.threadlocal)
        hint.update(main_event_loop=self._loop, main_event_loop_pid=os.getpid())
        try:
            return async_to_sync(self._await)(awaitable)
        finally:
            hint.clear()

    async def _await(self, awaitable: Awaitable[Any]) -> Any:
        self._thread_locals = self._thread_locals or thread_locals.Snapshot()
        self._task, self.awaitable = asyncio.current_task(), awaitable
        try:
            return await awaitable
        finally:
            self._task = self.awaitable = None

    def cancel_handler(self) -> bool:
        """Returns whether an async handler was running."""
        if (task := self._task) and self._loop:
            self._loop.call_soon_threadsafe(task.cancel)
        return task is not None

    def restore(self) -> str:
        """Clean up after a job. Returns the name of any state that cannot be restored."""
        if not (self._loop and self._executor):
            return ""
        restoring = asyncio.run_coroutine_threadsafe(self._restore(), self._loop)
        try:
            changed = restoring.result(_SECONDS_FOR_LEFTOVERS)
        except TimeoutError:
            changed = _TASKS
        # A thread that is still busy is found, and waited for, as any other that the job left.
        self._executor.shutdown(wait=False)
        self._executor = None
        return changed

    async def _restore(self) -> str:
        # A module's pool or client may need a task that is cancelled here, so the process must go.
        had_tasks = False
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            had_tasks = True
            for task in others:
                task.cancel()
            await asyncio.wait(others)
        if had_tasks:
            return _TASKS
        return "" if self._thread_locals and self._thread_locals.restore() else thread_locals.LATE


def _run_forever(loop: asyncio.AbstractEventLoop) -> NoReturn:
    while True:
        # A task that raises one of these also stops the loop, so start the loop again.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
