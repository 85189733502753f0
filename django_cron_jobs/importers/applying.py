"""Writing a plan's schedules to the database. An existing schedule is never overwritten."""

from ..db.transactions import write_transaction
from ..engine.schedules.definitions import Definition, fields_of
from ..handlers import registry
from ..handlers.payloads import canonical
from ..models import JobSchedule
from . import code
from .plan import CannotMove, Entry, Plan


def apply(plan: Plan, *, enable: bool) -> dict[str, str]:
    """Returns the outcome of each schedule, by name. One that fails moves to `plan.left`."""
    outcomes = {}
    with write_transaction(JobSchedule.objects.db):
        names = [entry.name for entry in plan.entries]
        stored = JobSchedule.objects.select_for_update().in_bulk(names, field_name="name")
        for entry in plan.entries:
            try:
                outcomes[entry.name] = _write(plan, entry, stored.get(entry.name), enable=enable)
            except CannotMove as reason:
                plan.leave(entry.source, reason)
    plan.entries = [entry for entry in plan.entries if entry.name in outcomes]
    return outcomes


def _write(plan: Plan, entry: Entry, stored: JobSchedule | None, *, enable: bool) -> str:
    wanted = JobSchedule(**entry.arguments)
    missing = _missing_code(plan, wanted.job_name)
    should_run = wanted.enabled and enable
    wanted.enabled = should_run and not missing
    if stored is None:
        wanted.save()
    else:
        _require_identical(stored, wanted)
        if stored.enabled:
            return "unchanged, enabled"
    if should_run and missing:
        raise CannotMove(f"It stays paused until {missing} is deployed. Then give --enable again.")
    if stored is None:
        return "created, enabled" if should_run else "created, paused"
    if should_run:
        JobSchedule.objects.set_enabled(stored.name, True)
    return "resumed" if should_run else "unchanged, paused"


def _missing_code(plan: Plan, job_name: str) -> str | None:
    if job_name not in registry.handlers:
        return code.registration(plan, job_name)
    if name := plan.limits.get(job_name):
        # The project may have given the limit another name.
        limit, *others = {registry.limit_of(job) for job, its in plan.limits.items() if its == name}
        if others or not limit or limit.running != 1:
            return code.registration(plan, job_name)
    return plan.prerequisite


def _require_identical(stored: JobSchedule, wanted: JobSchedule) -> None:
    if stored.retired_at:
        raise CannotMove(f"A retired schedule is named {stored.name!r}. Delete it first.")
    theirs, ours = fields_of(stored), Definition.of(wanted).fields
    del ours["enabled"]
    if differing := [key for key in ours if canonical(ours[key]) != canonical(theirs[key])]:
        raise CannotMove(
            f"A schedule named {stored.name!r} exists, and differs in {', '.join(differing)}."
        )
