"""The supervisor's handle on its children, which a thread of their own looks after."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Sequence
from datetime import datetime

from django.core.management import CommandError

from ...core.runs import Claim, Report
from .dispatcher import Dispatcher


class Pool:
    """Methods only read the dispatcher's state, or leave it an order, so they need no lock."""

    def __init__(self, size: int, echo: Callable[[str], None], wake: Callable[[], None]) -> None:
        self._wake = wake
        self._has_news = threading.Event()
        self._dispatcher = Dispatcher(size, echo, self._on_news)
        self._thread = threading.Thread(
            target=self._dispatcher.run, name="cron-jobs-pool", daemon=True
        )
        self._submitted = 0

    def __enter__(self) -> Pool:
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._dispatcher.order(self._dispatcher.quit)
        self._thread.join()
        self._dispatcher.close()

    @property
    def capacity(self) -> int:
        return sum(slot.is_in_service for slot in list(self._dispatcher.slots))

    @property
    def load(self) -> int:
        """The jobs that are running or waiting here."""
        return self._submitted - self._dispatcher.reported

    @property
    def running(self) -> dict[tuple[int, str], datetime]:
        starts = [(slot.claim, slot.started_at) for slot in list(self._dispatcher.slots)]
        return {claim.key: at for claim, at in starts if claim and at}

    @property
    def cannot_start(self) -> bool:
        return self._dispatcher.has_given_up

    def check(self) -> None:
        if not self._thread.is_alive():
            raise CommandError("The thread that tends the child processes has failed.")

    def submit(self, claims: Sequence[Claim], start_by: float) -> None:
        """Run these jobs. Any that has no slot by `start_by` is reported unstarted."""
        if claims:
            self._submitted += len(claims)
            self._has_news.clear()
            self._dispatcher.order(self._dispatcher.backlog.add, claims, start_by)

    def give_way(self, seconds: float) -> None:
        """Leave the GIL to the dispatcher, until it has handed out every job and heard of one."""
        self._has_news.wait(seconds)

    def collect(self) -> list[Report]:
        reports = self._dispatcher.reports
        return [reports.popleft() for _ in range(len(reports))]

    def cancel(self, keys: Collection[tuple[int, str]], why: str) -> None:
        self._dispatcher.order(self._dispatcher.cancel, keys, why)

    def wind_down(self, deadline: float) -> None:
        """Start nothing more, and interrupt what still runs at `deadline`."""
        self._dispatcher.order(self._dispatcher.stop_by, deadline)

    def _on_news(self) -> None:
        self._has_news.set()
        self._wake()
