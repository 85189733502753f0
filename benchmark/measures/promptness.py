"""How soon work starts once it is due."""

import time

from ..contenders import celery_beat, dj_queue, ours, procrastinate, q2
from ..report import Figure, percentile, ratio
from ..trial import TrialError, check_each_once

BEAT_LIMIT = 5


def firing(plan):
    """10,000 schedules due at once, until all are enqueued.

    They share one daily time. Each scheduler's pass is called directly, with no worker running.
    django-celery-beat is stopped after a few seconds, and its time is extrapolated.
    """
    count, server = plan.size(10_000), plan.server

    def sample(trial):
        seconds = trial.call("time_firing", count, BEAT_LIMIT)
        queued = trial.call("queued")
        was_cut_short = trial.contender == celery_beat() and queued
        check_each_once(queued, set(queued) if was_cut_short else range(count))
        return {"seconds": seconds * count / len(queued), "enqueued": len(queued)}

    us, peer, beat = plan.interleave(server, [ours(), q2(), celery_beat()], sample)
    label = f"Fire {count:,} due schedules"
    yield Figure(f"{label}: ours", server, us["seconds"], " s")
    yield Figure(f"{label}: django-q2", server, peer["seconds"], " s")
    label += f": django-celery-beat (extrapolated from {BEAT_LIMIT} s)"
    yield Figure(label, server, beat["seconds"], " s")
    label = "Firing rate: ours to django-q2"
    yield ratio(label, server, peer["seconds"], us["seconds"], ("at least", 10))


def punctuality(plan):
    """From a cron instant to the handler's first line, with an idle worker and 1,000 schedules.

    Each fires once a minute, and they are spread over its seconds: about 17 share every instant.
    """
    count, duration = plan.size(1_000, least=60), plan.size(30, least=2)
    contenders = [ours(), *([procrastinate(processes=1)] if plan.server in plan.postgresql else [])]

    def sample(trial):
        if trial.contender == ours():
            return from_instant(trial, count, duration)
        return from_commit(trial, plan.size(300))

    us, *peers = plan.interleave(plan.server, contenders, sample)
    label = f"Cron instant to handler, {count:,} schedules"
    yield Figure(f"{label}, p50: ours", plan.server, us["p50"], " ms")
    yield Figure(f"{label}, p99: ours", plan.server, us["p99"], " ms")
    for peer in peers:
        label = "That p99, to procrastinate's from a commit"
        yield ratio(label, plan.server, us["p99"], peer["p99"], ("at most", 4))


def latency(plan):
    """From an enqueue's commit to the handler's first line, on PostgreSQL.

    The clock starts as COMMIT is sent, since a handler can start before the reply is read.
    """
    count = plan.size(300)
    # A second process would only race the first for each job.
    contenders = [ours(), procrastinate(processes=1), dj_queue(processes=1)]
    for server in plan.postgresql:
        results = plan.interleave(server, contenders, lambda trial: from_commit(trial, count))
        for contender, result in zip(contenders, results, strict=True):
            for name in ("p50", "p99"):
                yield Figure(f"Commit to handler, {name}: {contender}", server, result[name], " ms")
        us, peer, _ = results
        for name in ("p50", "p99"):
            label = f"Commit to handler, {name}: ours to procrastinate"
            yield ratio(label, server, us[name], peer[name], ("at most", 1))


def from_instant(trial, count, duration):
    trial.start_workers()
    first = trial.call("add_minutely_schedules", count)
    instants = {number: first + (number - first) % 60 for number in range(count)}
    watched = {number for number in instants if instants[number] < first + min(duration, 60)}
    time.sleep(max(instants[number] for number in watched) + 0.5 - time.time())

    def entries():  # Of the first minute.
        ours = (entry for entry in trial.ledger.entries() if entry.number in watched)
        return [entry for entry in ours if entry.started < instants[entry.number] + 60]

    trial.wait_until(lambda: len(entries()) >= len(watched), "the schedules to fire")
    check_each_once([entry.number for entry in entries()], watched)
    return summarize([entry.started - instants[entry.number] for entry in entries()])


def from_commit(trial, count):
    trial.start_workers()
    commits = trial.call("trickle", count)
    _, entries = trial.wait_for_jobs(count)
    return summarize([entry.started - commits[entry.number] for entry in entries])


def summarize(delays):
    if min(delays) < 0:
        raise TrialError(f"A job started {-min(delays):.4f} s before it was due.")
    return {f"p{percent}": 1000 * percentile(delays, percent) for percent in (50, 99)}
