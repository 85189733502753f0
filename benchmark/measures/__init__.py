"""A measure takes the plan and yields figures. Its docstring gives the method."""

from .cliffs import cliffs
from .durable import durable, families
from .enqueuing import enqueue, notify, upserts
from .footprint import idle, memory, payloads
from .growth import growth, migration, obstructed, probe
from .limits import limits
from .promptness import firing, latency, punctuality
from .slots import commands, concurrency, slots
from .throughput import drain, queues, waiting, workers
from .tuning import tuning
from .versions import shortcuts, versions

MEASURES = {
    measure.__name__: measure
    for measure in (
        drain,
        firing,
        punctuality,
        latency,
        enqueue,
        upserts,
        idle,
        memory,
        payloads,
        growth,
        probe,
        obstructed,
        migration,
        limits,
        cliffs,
        durable,
        families,
        workers,
        waiting,
        concurrency,
        slots,
        commands,
        queues,
        versions,
        shortcuts,
        notify,
        tuning,
    )
}
COMPLETE_RUN = [name for name in MEASURES if name not in ("shortcuts", "tuning")]
