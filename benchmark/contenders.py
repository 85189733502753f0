"""Who takes part, at which version, and with which settings.

We run with the defaults. Each peer has the best settings found for it on two cores, keeps its
finished jobs if it can, and logs no line per job. The `tuning` measure repeats the search.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from .previous_release import extract_release


@dataclass(frozen=True)
class Contender:
    name: str
    adapter: str
    app: str
    requirements: tuple = ()  # Empty for us: we run in the current environment.
    settings: dict = field(default_factory=dict)
    workers: tuple = ()  # Management commands, one process each.
    processes: int = 0  # How many processes run handlers, once all have started.
    variant: str = ""
    package: Callable | None = None  # Puts another version of our package into a folder.

    def __str__(self):
        return f"{self.name} ({self.variant})" if self.variant else self.name

    def called(self, variant):
        return replace(self, variant=variant)


def ours(workers=1, slots=None, **options):
    return Contender(
        name="ours",
        adapter="cron_jobs",
        app="django_cron_jobs",
        settings={"CRON_JOBS": options},
        workers=(f"runjobs --concurrency {slots}" if slots else "runjobs",) * workers,
        processes=workers * (slots or 4),
    )


def ours_quietly():
    """With no log line for each job, as the peers are run."""
    logging = {"version": 1, "disable_existing_loggers": False}
    logging["loggers"] = {"django_cron_jobs.jobs": {"level": "WARNING"}}
    return replace(ours(), variant="no line per job", settings={"LOGGING": logging})


def ours_with_limits():
    return replace(ours(), variant="with limits", settings={"IMPORTS": ["limited"]})


def ours_with_durable_jobs():
    return replace(ours(), settings={"IMPORTS": ["durable"]})


def dbos():
    return Contender(name="dbos", adapter="dbos", app="", requirements=("dbos==3.9.0",))


def release(**options):
    """Our previous release."""
    return replace(ours(**options), name="release", package=extract_release)


def ours_without(shortcut):
    settings = {"IMPORTS": ["without_shortcut"], "WITHOUT": shortcut}
    return replace(ours(), variant=f"without {shortcut}", settings=settings)


def dj_queue(processes=2, threads=4, prefetch=128, poll=0.1):
    worker = {
        "processes": processes,
        "threads": threads,
        "prefetch_multiplier": prefetch,
        "polling_interval": poll,
    }
    backend = {"BACKEND": "dj_queue.backend.DjQueueBackend", "OPTIONS": {"workers": [worker]}}
    return Contender(
        name="dj-queue",
        adapter="dj_queue",
        app="dj_queue",
        requirements=("dj-queue==0.14.2",),
        settings={"TASKS": {"default": backend}},
        workers=("dj_queue --only-work",),
        processes=processes,
    )


def dj_queue_for(server):
    if server.vendor == "sqlite3":  # More would only fight for the lock.
        return dj_queue(processes=1, threads=1, prefetch=256)
    return dj_queue()


def ox(processes=3, threads=2):
    return Contender(
        name="django-ox",
        adapter="ox",
        app="django_ox",
        requirements=("django-ox==1.9.1",),
        settings={"TASKS": {"default": {"BACKEND": "django_ox.backend.OxBackend"}}},
        workers=(f"ox_worker --concurrency {threads} --interval 0.05 --verbosity 0",) * processes,
        processes=processes,
    )


def vtasks(processes=2, concurrency=32):
    backend = {"BACKEND": "django_vtasks.backends.db.DatabaseTaskBackend"}
    return Contender(
        name="django-vtasks",
        adapter="vtasks",
        app="django_vtasks django_vtasks.db",
        requirements=("django-vtasks==3.2.0", "pyzstd==0.19.1"),
        settings={"TASKS": {"default": backend}, "VTASKS_RUN_SCHEDULER": False},
        workers=(f"runworker --concurrency {concurrency}",) * processes,
        processes=processes,
    )


def tasks_db(processes=2):
    return Contender(
        name="django-tasks-db",
        adapter="tasks_db",
        app="django_tasks_db",
        requirements=("django-tasks-db==0.13.0",),
        settings={"TASKS": {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}}},
        workers=("db_worker --interval 0.05 --no-startup-delay --verbosity 0",) * processes,
        processes=processes,
    )


def procrastinate(processes=2, concurrency=32):
    return Contender(
        name="procrastinate",
        adapter="procrastinate",
        app="procrastinate.contrib.django",
        requirements=("procrastinate==3.10.0",),
        workers=(f"procrastinate worker --concurrency {concurrency}",) * processes,
        processes=processes,
    )


def pgqueuer(processes=2, batch_size=1000):
    return Contender(
        name="pgqueuer",
        adapter="pgqueuer",
        app="",
        requirements=("pgqueuer==1.6.0", "asyncpg==0.32.0", "uvloop==0.24.0"),
        settings={"PGQUEUER": {"batch_size": batch_size}},
        workers=("serve",) * processes,
        processes=processes,
    )


def chancy(processes=2, concurrency=1000):
    queue = {"concurrency": concurrency, "eager_polling": True, "polling_interval": 1}
    return Contender(
        name="chancy",
        adapter="chancy",
        app="",
        requirements=("chancy==0.26.0", "uvloop==0.24.0"),
        settings={"CHANCY": queue},
        workers=("serve",) * processes,
        processes=processes,
    )


def q2(processes=1, bulk=32, clusters=2):
    cluster = {
        "orm": "default",
        "workers": processes,
        "bulk": bulk,
        "queue_limit": 2 * bulk,
        "poll": 0.05,
        "save_limit": 0,  # Keeps every result.
        "recycle": 1_000_000,
        "timeout": 60,
        "retry": 120,
        "log_level": "WARNING",
    }
    return Contender(
        name="django-q2",
        adapter="q2",
        app="django_q",
        requirements=("django-q2==1.11.1",),
        settings={"Q_CLUSTER": cluster},
        workers=("qcluster",) * clusters,
        processes=processes * clusters,
    )


def celery_beat():
    return Contender(
        name="django-celery-beat",
        adapter="celery_beat",
        app="django_celery_beat",
        # It does not install beside Django 6.1.
        requirements=("django-celery-beat==2.9.0", "celery==5.7.0", "django==6.0.11"),
        # No real broker is as fast as one in its own memory.
        settings={"CELERY_BROKER_URL": "memory://", "CELERY_TASK_IGNORE_RESULT": True},
    )


EVERYONE = [
    dbos(),
    ours(),
    release(),
    dj_queue(),
    ox(),
    vtasks(),
    tasks_db(),
    procrastinate(),
    pgqueuer(),
    chancy(),
    q2(),
    celery_beat(),
]
