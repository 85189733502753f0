"""A drill's figures and its verdict, as text."""

from collections import Counter

from . import checker

EXAMPLES = 5


def figures(evidence, seconds):
    jobs = [job for job in evidence.jobs if job.status != "skipped"]
    single = {job.id for job in jobs if job.max_attempts == 1}
    runs = Counter(execution.job for execution in evidence.executions)
    due = list(checker.due_times(evidence))
    rescues = [row for row in evidence.attempts if row.outcome == "lost"]
    cut_short = [each for each in evidence.executions if each.ending is None]
    [(oldest, _)] = Counter(each.supervisor for each in evidence.samples).most_common(1)
    samples = [each for each in evidence.samples if each.supervisor == oldest]
    rows = {
        "Faults": _tally(evidence.faults.elements()),
        "Jobs": _tally(job.status for job in jobs),
        "Enqueued": f"{len(evidence.enqueued):,}",
        "Single-attempt": f"{len(single):,}",
        "Executions": _tally(each.ending or "cut short" for each in evidence.executions),
        "Reruns": f"{runs.total() - len(runs):,}",
        "Never rerun": f"{sum(each.job in single for each in cut_short):,} "
        "(single-attempt jobs that were cut short)",
        "Attempt rows": _tally(row.outcome for row in evidence.attempts),
        "Rescues": _tally(
            "running" if row.is_known_to_have_begun else "prefetched" for row in rescues
        ),
        "Side queue": f"{len(evidence.claims):,} claims, around {len(evidence.pauses)} pauses",
        "Schedules": f"{len(evidence.watches):,}",
        "Due times": _tally(
            "run" if ran else "skipped" for _, _, ran, skipped in due if ran or skipped
        ),
        "Skip rows": f"{len(evidence.jobs) - len(jobs):,}",
        "Longest-lived": f"{len(samples):,} samples, {samples[0].megabytes:.0f} MiB at first, "
        f"{max(each.megabytes for each in samples):.0f} at most, "
        f"{samples[-1].megabytes:.0f} at last; "
        f"up to {max(each.connections for each in samples)} connections",
        "Seconds": f"{seconds:.0f}",
    }
    return "\n".join(f"{label:<16}{value}" for label, value in rows.items())


def verdict(violations):
    if not violations:
        return f"All {len(checker.RULES)} rules hold."
    lines = []
    for name, found in violations.items():
        lines.append(f"VIOLATED: {name.replace('_', ' ')} ({len(found):,})")
        lines += [f"    {each}" for each in found[:EXAMPLES]]
    return "\n".join(lines)


def _tally(words):
    counts = Counter(words)
    parts = ", ".join(f"{count:,} {word}" for word, count in counts.most_common())
    return f"{counts.total():,} ({parts})" if counts else "0"
