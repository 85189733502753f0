"""Running the calls of `each`, and saving how far they have come."""

from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from ...exceptions import JobStopped
from ...handlers.iteration import Call, Walk
from ...models import JobStep
from ...states import StepKind
from .journal import Journal

_SAVE_EVERY, _REPORT_EVERY = 1, 0.1


class Loop:
    def __init__(self, journal: Journal, name: str, items: Walk, saved: JobStep | None) -> None:
        self._journal, self._name, self._items = journal, name, items
        self._done: int = saved.result if saved else 0
        self._position = items.load(saved.position) if saved else None  # As last saved.
        self._total = items.total(self._done, self._position)
        self._save_at = monotonic() + _SAVE_EVERY

    def run(self, function: Callable[[Any], object], *, atomic: bool) -> int:
        self._report(self._done)
        done = self._run_atomically(function) if atomic else self._run_plainly(function)
        self._journal.finish(self._name, StepKind.EACH, done)
        self._total = done
        self._report(done)
        return done

    def _run_plainly(self, function: Callable[[Any], object]) -> int:
        # This loop is all that a row costs beyond its function, so it uses only local names.
        done, position, report_at = self._done, self._position, 0.0
        try:
            for call in self._items.calls(position):
                try:
                    function(call[2])
                except Exception as error:
                    self._name_the_item(error, call)
                    raise
                done, position = done + call[1], call[0]
                if monotonic() >= report_at:
                    report_at = self._note_position(done, position)
        except BaseException:
            self._report(done)
            if position is not self._position:
                with suppress(Exception, JobStopped):  # The first error is the one to report.
                    self._save(done, position)
            raise
        return done

    def _note_position(self, done: int, position: Any) -> float:
        """Report this place, and now and then save it. Returns when to be called next."""
        self._report(done)
        self._journal.context.advance()
        saves_each = self._journal.context.interrupts_on_progress
        if saves_each or monotonic() >= self._save_at:
            self._save(done, position)
            self._journal.hand_back_if_stopping()
        return 0 if saves_each else monotonic() + _REPORT_EVERY

    def _run_atomically(self, function: Callable[[Any], object]) -> int:
        for call in self._items.calls(self._position):
            try:
                with self._journal.transaction(self._name):
                    count, argument = self._items.lock(*call[1:])
                    if count:
                        function(argument)
                    self._save(self._done + count, call[0])
            except Exception as error:
                self._name_the_item(error, call)
                raise
            self._report(self._done)
            self._journal.hand_back_if_stopping()
        return self._done

    def _save(self, done: int, position: Any) -> None:
        stored = self._items.store(position)
        self._journal.save(self._name, StepKind.EACH, result=done, position=stored)
        self._done, self._position, self._save_at = done, position, monotonic() + _SAVE_EVERY

    def _report(self, done: int) -> None:
        total = None if self._total is None else max(self._total, done)
        self._journal.context.set_progress(done, total, "")

    def _name_the_item(self, error: Exception, call: Call) -> None:
        item = self._items.describe(*call)
        vars(error).setdefault("failed_item", item)
        error.add_note(f"At {item}.")
