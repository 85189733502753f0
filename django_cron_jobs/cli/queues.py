"""The subcommands queues, pause and resume."""

from argparse import Namespace

from django.utils import timezone

from ..db.pending import EVERY_QUEUE
from ..engine import pauses
from ..exceptions import did_you_mean
from ..models import QueuePause
from ..monitoring import backlogs, documents, stats
from ..util.durations import rounded
from ..util.text import tidy
from . import arguments
from .console import Console, Exit, time_text


def list_all(console: Console, options: Namespace) -> None:
    if options.json:
        console.document(documents.queues())
        return
    workers = stats.live_workers()
    rows = pause_rows()
    rows += [("Queue", in_words(queue)) for queue in backlogs.queues(workers)]
    for use in backlogs.limit_uses(workers):
        figures = f"{use.running} running, {use.waiting} waiting"
        rows.append(("Limit", f"{use.limit.name} ({use.limit}): {figures}"))
        rows += [("Held", f"{job}, {held}") for job, held in use.held]
    console.table(rows or [("No job is waiting, and no queue is paused.",)])


def pause(console: Console, options: Namespace) -> None:
    names, known = _chosen(options), backlogs.queue_names()
    until = arguments.deadline(options.until)
    for earlier in QueuePause.objects.in_force().filter(queue__in=names or [EVERY_QUEUE]):
        if earlier.until != until:
            console.note(f"This replaces the pause of {_with_its_end(earlier)}.")
    for each in pauses.pause(names, everything=options.all, until=until):
        console.line(f"Paused {_with_its_end(each)}. Running jobs will finish.")
    for name in sorted(set(names) - known):
        console.note(f"Nothing is known to use the queue {name!r}.{did_you_mean(name, known)}")
    console.document(documents.pauses())


def resume(console: Console, options: Namespace) -> None:
    names = _chosen(options)
    lifted = pauses.resume(names, everything=options.all)
    in_force = {each.queue for each in QueuePause.objects.in_force()}
    console.document(documents.pauses())
    if EVERY_QUEUE in in_force:
        raise Exit.REFUSED.because("Every queue is still paused. Only resume --all lifts that.")
    for each in lifted:
        console.line(f"Resumed {each}.")
    for name in sorted(set(names) - {each.queue for each in lifted}):
        console.line(f"The queue {name!r} was not paused.{did_you_mean(name, in_force)}")
    if not (names or lifted):
        console.line("No queue was paused.")


def pause_rows() -> list[tuple[str, str]]:
    return [("Paused", _with_its_end(pause)) for pause in QueuePause.objects.in_force()]


def in_words(queue: backlogs.Queue) -> str:
    lag = f"{rounded(queue.lag)} behind" if queue.lag else "not behind"
    return f"{queue.name}: {queue.depth} due, {'paused' if queue.paused else lag}"


def _chosen(options: Namespace) -> list[str]:
    if options.stray or bool(options.queue) == options.all:
        raise Exit.BAD_INPUT.because(
            "Give either --queue NAME or --all. For a schedule, use jobs disable or enable."
        )
    return [tidy(name) for name in options.queue]


def _with_its_end(pause: QueuePause) -> str:
    end = pause.until and time_text(timezone.localtime(pause.until))
    return f"{pause} until {end or 'it is resumed'}"
