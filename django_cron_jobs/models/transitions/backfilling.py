"""Running a schedule's past due times, and giving up on those that wait."""

from __future__ import annotations

from datetime import datetime, timedelta
from itertools import islice
from typing import TYPE_CHECKING

from django.db.models import Q

from ...core import clock, conf, values
from ...core.states import ACTIVE, Status
from ...cron import instants
from ...db.dialects import dialect_of
from ...db.transactions import write_transaction
from ...exceptions import InvalidInputError
from ...scheduling.turns import MOST_TURNS, Turns
from ..job import Job
from . import events
from .firing import Firing, refuse_while_loading
from .firing_rows import skip_of, span_of

if TYPE_CHECKING:
    from ..schedule import JobSchedule


class Backfilling(Firing):
    def backfill(self, name: str, start: object, end: object, *, again: bool = False) -> int:
        """Run the due times from `start` to `end`, oldest first. Returns how many it will run."""
        refuse_while_loading("backfill")
        with write_transaction(self.db):
            schedule, times = self.plan_backfill(name, start, end, again)
            if times:
                self.begin_backfill(schedule, times)
        return len(times)

    def begin_backfill(self, schedule: JobSchedule, times: list[datetime]) -> None:
        """Call it in the transaction that planned it."""
        self.store_turns(schedule, schedule.turns.with_backfill(times))
        dialect_of(self.db).notify()

    def plan_backfill(
        self, name: str, start: object, end: object, again: bool
    ) -> tuple[JobSchedule, list[datetime]]:
        """The schedule and the times that a backfill would run. Call it in a transaction."""
        locked = self.select_for_update().filter(name=name)
        times = _times_between(locked.get(), start, end, values.boolean("again", again))
        # Or a time that is overdue would be run by this backfill, and again when it fires.
        sum(self.filter(name=name).fire_in_batches(clock.now()))
        schedule = locked.get()
        turns, left_out = schedule.turns, set[datetime | None]()
        if times and not again:
            runs = Job.objects.using(self.db).filter(
                # Or of a deleted row of this name: a declared schedule comes back.
                Q(schedule=schedule) | Q(name=schedule.job_name, schedule_name=schedule.name),
                scheduled_for__range=(times[0], times[-1]),
                status__in=[*ACTIVE, Status.COMPLETED],
            )
            about_to_fire = schedule.account.next_due if schedule.is_active else None
            left_out = {
                *runs.values_list("scheduled_for", flat=True),
                *turns.regular,
                about_to_fire,
            }
        times = sorted(set(times) - left_out - set(turns.backfill))
        if len(times) + len(turns.backfill) > MOST_TURNS:
            raise InvalidInputError(
                "end",
                f"with the {len(turns.backfill):,} times of the backfill that is under way, "
                f"these would be over {MOST_TURNS:,}.",
            )
        return schedule, times

    def stop_catching_up(self, name: str) -> int:
        """Stop a backfill or, if there is none, skip what waits under run-all. Returns how many."""
        with write_transaction(self.db):
            schedule = self.select_for_update().get(name=name)
            regular, backfill, total = schedule.turns
            self.store_turns(schedule, Turns(regular if total else ()))
            if total or not regular:
                return len(backfill)
            reason = f"Not run {span_of(regular[0], regular[-1])}: catching up was stopped."
            skip = skip_of(schedule, clock.now(), regular[0], regular[-1], reason)
            inserted = Job.objects.using(self.db).insert_many([skip])
        events.announce_firings(inserted)
        return len(regular)


def _times_between(
    schedule: JobSchedule, start: object, end: object, again: bool
) -> list[datetime]:
    timetable, now = schedule.definition().timetable.without_window(), clock.now()
    first = instants.clean("start", start, timetable.zone)
    last = instants.clean("end", end, timetable.zone, is_end=True)
    # A date that is today ends now.
    if (earliest := instants.clean("end", end, timetable.zone)) > now:
        raise InvalidInputError("end", f"{span_of(earliest, earliest)} is in the future.")
    if last < first:
        raise InvalidInputError("end", "the end is before the start.")
    times = list(islice(timetable.between(first, min(last, now)), MOST_TURNS + 1))
    if len(times) > MOST_TURNS:
        raise InvalidInputError(
            "end",
            f"there are over {MOST_TURNS:,} due times up to then. Backfill them in parts: "
            f"the first can end at {instants.spell(times[-2], timetable.zone)}.",
        )
    kept_from = now - timedelta(seconds=conf.settings().keep_finished)
    if first < kept_from and not again:
        raise InvalidInputError(
            "start",
            f"what ran before {instants.spell(kept_from.replace(microsecond=0), timetable.zone)} "
            "may no longer be on record (KEEP_FINISHED), so it could run twice. "
            "Start later, or give the option 'again' to run every time regardless.",
        )
    return times
