"""The subcommands dlq, replay and resolve."""

from argparse import Namespace
from collections.abc import Iterator

from django.core.exceptions import ObjectDoesNotExist

from ..db.bulk import batches
from ..engine.jobs.replay import replay as replay_jobs
from ..exceptions import did_you_mean
from ..handlers import registry
from ..models import Job
from ..models.job import JobQuerySet
from ..monitoring import documents, late_schedules, lookups, stats
from ..states import Status
from ..util import values
from . import jobs
from .console import Console, Exit


def list_unresolved(console: Console, options: Namespace) -> None:
    figures = stats.dead_letters()
    newest = stats.unresolved_dead_letters().reverse().defer(*Job.LARGE_COLUMNS)
    entries = list(newest[: options.limit])
    results = documents.jobs(entries)
    console.document({"results": results, "stats": documents.dead_letter_stats(figures)})
    if entries:
        rows = [(e.pk, e.name, e.finished_at, e.attempts, jobs.error(e)) for e in entries]
        console.table([("ID", "JOB", "FAILED", "ATTEMPTS", "ERROR"), *rows])
        console.line()
    oldest = figures.oldest_at
    since = f" The oldest failed on {oldest:%Y-%m-%d %H:%M:%S} UTC." if oldest else ""
    console.line(f"{figures.unresolved} unresolved, of {figures.total} dead letter(s).{since}")


def replay(console: Console, options: Namespace) -> None:
    replayed = 0
    refusals: dict[int, str] = {}
    for batch in _chosen(options):
        letters = batch.exclude(status=Status.CANCELLED)
        count, refused = replay_jobs(letters, chosen_one_by_one=True, restart=options.restart)
        replayed += count
        refusals |= {job_id: str(error) for job_id, error in refused.items()}
        console.progress(f"Replayed {replayed:,} so far.")
    blockages = [{"id": job_id, "error": reason} for job_id, reason in refusals.items()]
    console.document({"replayed": replayed, "blocked": blockages})
    console.line(f"Replayed {replayed:,} job(s).")
    for job_id, reason in refusals.items():
        console.line(f"Job {job_id}: {reason}")
    if refusals:
        raise Exit.REFUSED.because(f"{len(refusals):,} job(s) were blocked, and stay dead letters.")


def resolve(console: Console, options: Namespace) -> None:
    resolved = 0
    for batch in _chosen(options):
        with late_schedules.cleared_with(batch) as cleared:
            resolved += batch.resolve()
        for schedule in cleared:
            console.note(f"{schedule} no longer counts as late, although it has had no success.")
        console.progress(f"Resolved {resolved:,} so far.")
    console.document({"resolved": resolved})
    console.line(f"Resolved {resolved:,} job(s).")


def _chosen(options: Namespace) -> Iterator[JobQuerySet]:
    """The dead letters that were asked for, in batches. All are checked before the first."""
    if sum([bool(options.ids), options.all, options.job is not None]) != 1:
        raise Exit.BAD_INPUT.because("Give either ids, or --job NAME, or --all.")
    for job in map(lookups.job, options.ids):
        can_replay = job.status == Status.FAILED or job.has_expired
        can_resolve = job.status == Status.FAILED and not job.resolved_at
        if not (can_resolve if options.subcommand == "resolve" else can_replay):
            raise Exit.REFUSED.because(f"{lookups.why_not_in_the_dlq(job)} Nothing was changed.")
    if options.ids:
        return (Job.objects.filter(id__in=ids) for ids in batches(options.ids))

    unresolved = Job.objects.unresolved()
    if options.job is not None:
        name = values.name("--job", options.job.strip())
        unresolved = unresolved.filter(name=name)
        if name not in registry.handlers and not unresolved.exists():
            hint = did_you_mean(name, registry.handlers)
            raise ObjectDoesNotExist(f"No handler or dead letter is named {name!r}.{hint}")
    # Read all the ids first, so that a job that fails again at once is not replayed for ever.
    # Newest first, because only the first of the jobs that share a unique key is replayed.
    every_id = list(unresolved.order_by("-id").values_list("id", flat=True))
    return (unresolved.filter(id__in=ids) for ids in batches(every_id))
