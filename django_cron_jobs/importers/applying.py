"""Writing a plan's schedules to the database. An existing schedule is never overwritten."""

from ..db.transactions import write_transaction
from ..engine.schedules.definitions import Definition, fields_of
from ..handlers.payloads import canonical
from ..models import JobSchedule
from .plan import CannotMove, Entry, Plan


def apply(plan: Plan, *, enable: bool) -> dict[str, str]:
    """Returns the outcome of each schedule, by name. A name conflict moves it to `plan.left`."""
    outcomes = {}
    with write_transaction(JobSchedule.objects.db):
        names = [entry.name for entry in plan.entries]
        stored = JobSchedule.objects.select_for_update().in_bulk(names, field_name="name")
        for entry in plan.entries:
            try:
                outcomes[entry.name] = _write(entry, stored.get(entry.name), enable=enable)
            except CannotMove as reason:
                plan.leave(entry.source, reason)
    plan.entries = [entry for entry in plan.entries if entry.name in outcomes]
    return outcomes


def _write(entry: Entry, stored: JobSchedule | None, *, enable: bool) -> str:
    wanted = JobSchedule(**entry.arguments)
    wanted.enabled &= enable
    if stored is None:
        wanted.save()
        return "created, enabled" if wanted.enabled else "created, paused"
    _require_identical(stored, wanted)
    if wanted.enabled and not stored.enabled:
        JobSchedule.objects.set_enabled(stored.name, True)
        return "resumed"
    return "unchanged, enabled" if stored.enabled else "unchanged, paused"


def _require_identical(stored: JobSchedule, wanted: JobSchedule) -> None:
    if stored.retired_at:
        raise CannotMove(f"A retired schedule is named {stored.name!r}. Delete it first.")
    theirs, ours = fields_of(stored), Definition.of(wanted).fields
    del ours["enabled"]
    if differing := [key for key in ours if canonical(ours[key]) != canonical(theirs[key])]:
        raise CannotMove(
            f"A schedule named {stored.name!r} exists, and differs in {', '.join(differing)}."
        )
