"""What a running job saves. Steps, loops, sleeps, checkpoints and `atomic=True` all come here.

Each is one row, which the job's process writes on the handler's own connection, so that it commits
with any transaction that is open there. The write is fenced. It happens only if the job is still
running under this attempt's token, and it locks the job's row so that nobody can end the attempt
before the commit. Whoever ends it afterwards reads these rows under that lock: see finish.py.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from django.db import DEFAULT_DB_ALIAS, OperationalError, connections

from ...db import bulk
from ...db.dialects import dialect_of
from ...db.transactions import outside_the_snapshot, write_transaction
from ...exceptions import InvalidInputError, InvalidStepError, JobStopped
from ...handlers import execution, middleware, payloads
from ...handlers.context import JobContext, Suspended
from ...models import Job, JobStep
from ...models.job import jobs_db
from ...states import Status, StepKind
from ...util import clock
from ...util.masking import secrets_of_json, under_its_name
from .. import hooks

MOST_STEPS = 10_000
_STEPS_PER_READ = 50
# A writer that waits for SQLite's lock tries again each tenth of a second, so a loop of
# transactions leaves it free for longer than that. All go by the clock, and so pause together.
_PAUSE_EVERY, _PAUSE = 0.6, 0.12


class Journal:
    def __init__(self, context: JobContext) -> None:
        self.context, self.db = context, jobs_db()
        self._rows = JobStep.objects.filter(job_id=context.claim.job_id)
        self._started_at: dict[str, datetime] = {}  # Of each step of this attempt.
        self._read_ahead: dict[str, JobStep] = {}
        self._state: tuple[Any, Any] | None = None  # As stored, with its types.
        self._to_commit: set[str] = set()  # See `_note_who_commits`.
        self._paused_in = time.time() // _PAUSE_EVERY
        self.calls_under_way = 0  # Of `astep`. Handing the job back would cut them short.

    @cached_property
    def _ids(self) -> dict[str, int]:
        """Those of the rows that earlier attempts have saved, by name."""
        return dict(self._rows.values_list("name", "id"))

    def begin(self, name: str, kind: StepKind, *, is_atomic: bool = False) -> JobStep | None:
        """Check that a step may run here, and return what an earlier attempt saved for it."""
        self._check(name, is_atomic)
        if name in self._started_at:
            raise InvalidStepError.of(name, "this attempt has used that name already.")
        if len(self._started_at) == MOST_STEPS:
            problem = f"a job may have {MOST_STEPS:,} steps. For many items, use each()."
            raise InvalidStepError.of(name, problem)
        if name in self._ids and name not in self._read_ahead:
            following = self._rows.filter(id__gte=self._ids[name]).order_by("id")
            self._read_ahead = {row.name: row for row in following[:_STEPS_PER_READ]}
        self._commit(name)
        saved = self._read_ahead.get(name)
        if saved and saved.kind != kind:
            problem = f"an earlier attempt saved it with {saved.kind}(). Give this one a new name."
            raise InvalidStepError.of(name, problem)
        self._started_at[name] = saved.started_at if saved else clock.now()
        if saved:
            self._note_secrets(name, saved.result)
        return saved

    def _check(self, name: str, is_atomic: bool) -> None:
        if stop := self.context.interruption:
            raise stop
        if self.context.claim.options.atomic:
            raise InvalidStepError.of(
                name, "a job with atomic=True is one step, and has no others."
            )
        if is_atomic and self.db != DEFAULT_DB_ALIAS:
            problem = f"atomic=True needs the jobs to be kept in 'default', and not in {self.db!r}."
            raise InvalidStepError.of(name, problem)
        self._refuse_other_transactions(name)
        self._note_who_commits(name)

    def _refuse_other_transactions(self, name: str) -> None:
        for alias in set(self.context.open_transactions()) - {self.db}:
            problem = f"a transaction is open on {alias!r}, which a save would not be undone with."
            raise InvalidStepError.of(name, problem)

    @contextmanager
    def inside(self, name: str) -> Iterator[None]:
        """Show this step as the one that the job is in, or that it failed or was stopped in."""
        outer = self.context.step
        self.context.show_step(name)
        try:
            with middleware.around("_step", name):
                yield
        except Exception as error:
            if vars(error).setdefault("failed_step", name) is name:
                error.add_note(f"In the step {name!r}.")
            self.context.show_step(outer)
            raise
        self.context.show_step(outer)

    @contextmanager
    def transaction(self, name: str) -> Iterator[None]:
        """For a function's writes and their save. It does not commit for a job that was stopped."""
        is_outermost = not connections[self.db].in_atomic_block
        with write_transaction(self.db):
            yield
            if self.context.was_stopped:  # The function has caught JobStopped.
                raise JobStopped(self.context.stop_reason)
        self._commit(name)
        period = time.time() // _PAUSE_EVERY
        if is_outermost and period > self._paused_in and not dialect_of(self.db).has_server:
            self._paused_in = period
            time.sleep(_PAUSE)

    def _note_who_commits(self, name: str) -> None:
        """Without autocommit a step commits its saves, unless it began inside a transaction."""
        self._to_commit.discard(name)
        if self.db not in self.context.open_transactions():
            self._to_commit.add(name)

    def _commit(self, name: str) -> None:
        connection = connections[self.db]
        if name in self._to_commit and not (connection.in_atomic_block or connection.autocommit):
            connection.commit()

    def save(self, name: str, kind: StepKind, *, is_progress: bool = True, **columns: Any) -> None:
        """Write a step's row. Raises JobStopped if this attempt has lost its claim."""
        claim = self.context.claim
        self._refuse_other_transactions(name)
        started_at = self._started_at.setdefault(name, clock.now())
        row = {"job_id": claim.job_id, "name": name, "kind": kind, "started_at": started_at}
        row |= columns | {"token": claim.token if is_progress else ""}
        may_exist = kind != StepKind.STEP
        hooks.before_save(claim)
        try:
            is_saved = bulk.save_step(self._rows, row, claim.token, may_exist=may_exist)
        except OperationalError as error:
            ours = Job.objects.filter(pk=claim.job_id, token=claim.token, status=Status.PROCESSING)
            is_stale = dialect_of(self.db).is_stale_snapshot(error)
            if not is_stale or outside_the_snapshot(ours.exists):
                raise
            is_saved = False
        if not is_saved:
            self.context.stop_reason = "cancelled"
            self._leave(JobStopped("cancelled"))
        self._commit(name)
        if is_progress:
            self.context.advance()

    def finish(self, name: str, kind: StepKind, result: object = None, **columns: Any) -> Any:
        """Save a step's result, and return it as a later attempt would read it."""
        plain, types = _storable(name, "result", result)
        columns |= {"result": plain, "result_types": types, "finished_at": clock.now()}
        self._note_secrets(name, plain)
        self.save(name, kind, **columns)
        return payloads.restore(plain, types)

    def _note_secrets(self, name: str, result: object) -> None:
        """From now on, mask them in the job's output, logs and errors, as its payload's are."""
        if secrets := secrets_of_json(json.dumps(under_its_name(name, result))):
            self.context.secrets.add(secrets)
            self.context.on_secrets(secrets)

    def hand_back_if_stopping(self, *, has_advanced: bool = True) -> None:
        """Call it after each save, outside our own transaction."""
        context = self.context
        is_interrupted = has_advanced and context.interrupts_on_progress
        is_stopping = is_interrupted or context.is_worker_stopping()
        if is_stopping and not (self.calls_under_way or context.open_transactions()):
            self._leave(JobStopped("shutdown"))

    def refuse_to_wait_in_a_transaction(self, name: str) -> None:
        if self.context.open_transactions():
            problem = "waiting leaves the handler, which would roll the open transaction back."
            raise InvalidStepError.of(name, problem)

    def suspend(self, until: datetime) -> NoReturn:
        self._leave(Suspended(until))

    def _leave(self, interruption: BaseException) -> NoReturn:
        self.context.interruption = interruption
        raise interruption

    def _stored_state(self) -> tuple[Any, Any]:
        if self._state is None:
            self._note_who_commits("")
            stored = self._rows.filter(name="").values_list("result", "result_types").first()
            self._commit("")
            return stored or (None, None)
        return self._state

    @property
    def state(self) -> Any:
        plain, types = self._stored_state()
        self._note_secrets("", plain)
        return payloads.restore(payloads.plain_json("state", plain), types)

    def checkpoint(self, state: object) -> None:
        self._check("", is_atomic=False)
        stored = plain, types = _storable("", "state", state)
        if is_new := payloads.canonical(stored) != payloads.canonical(self._stored_state()):
            self._state = None
            self.save("", StepKind.CHECKPOINT, result=plain, result_types=types)
        if not self.context.open_transactions():  # Otherwise it may yet be rolled back.
            self._state = stored
        self.hand_back_if_stopping(has_advanced=is_new)

    def run_atomically(self, handler: Callable[[], Any]) -> Any:
        if self.db != DEFAULT_DB_ALIAS:
            problem = f"it needs the jobs to be kept in 'default', and not in {self.db!r}."
            raise InvalidStepError("atomic=True", problem)
        self._started_at[""] = clock.now()
        self._to_commit.add("")
        with self.transaction(""):
            result = execution.storable(handler())
            self.save("", StepKind.ATOMIC, result=result, finished_at=clock.now())
        return result


def _storable(name: str, field: str, value: object) -> tuple[Any, Any]:
    try:
        return payloads.with_types(field, value)
    except InvalidInputError as error:
        raise InvalidStepError.of(name, error.reason) from None
