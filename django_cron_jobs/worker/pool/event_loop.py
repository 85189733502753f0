"""One event loop for the life of a child, so that a module's async client works in every job."""

import asyncio
import os
import threading
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NoReturn

from asgiref.sync import SyncToAsync, async_to_sync

_SECONDS_FOR_LEFTOVERS = 1


class EventLoop:
    """It has a thread of its own, which leaves the main one to run what `sync_to_async` is given.

    So a handler's database connections are the same ones, sync or async, that the child resets.
    """

    def __init__(self) -> None:
        self.awaitable: Awaitable[Any] | None = None  # The running handler.
        self._loop: asyncio.AbstractEventLoop | None = None
        self._task: asyncio.Task[Any] | None = None
        self._executor: ThreadPoolExecutor | None = None

    @property
    def was_used(self) -> bool:
        return self._executor is not None

    def run(self, awaitable: Awaitable[Any]) -> Any:
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            threading.Thread(
                target=_spin, args=[self._loop], name="event-loop", daemon=True
            ).start()
        # New threads for each job, or `to_thread` would meet the last one's connections.
        self._executor = ThreadPoolExecutor(thread_name_prefix="asyncio")
        self._loop.set_default_executor(self._executor)
        # How `sync_to_async` tells a nested `async_to_sync` which loop to use.
        hint = vars(SyncToAsync.threadlocal)
        hint.update(main_event_loop=self._loop, main_event_loop_pid=os.getpid())
        try:
            return async_to_sync(self._await)(awaitable)
        finally:
            hint.clear()

    async def _await(self, awaitable: Awaitable[Any]) -> Any:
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

    def cancel_leftovers(self) -> bool:
        """End the tasks that a job has left behind. Returns whether they all went."""
        if not (self._loop and self._executor):
            return True
        cancelling = asyncio.run_coroutine_threadsafe(_cancel_other_tasks(), self._loop)
        try:
            cancelling.result(_SECONDS_FOR_LEFTOVERS)
        except TimeoutError:
            return False
        self._executor.shutdown()
        self._executor = None
        return True


def _spin(loop: asyncio.AbstractEventLoop) -> NoReturn:
    while True:
        # asyncio lets these two out of the loop, besides giving them to whoever awaits the task.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


async def _cancel_other_tasks() -> None:
    while others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.wait(others)
