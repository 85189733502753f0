"""Which limited jobs may start.

One claim at a time decides, under the turnstile's lock, from what is running and what has started.
A job that finds its bucket full is parked: it stays pending, but leaves the front of its lane, and
a Hold stands in for all that are parked with it. So a claim meets each job of a backlog once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from django.db.models import QuerySet

from ...core import clock, registry
from ...core.limits import Limit, number_for
from ...core.runs import Claim
from ...db import bulk
from ...db.bulk import BATCH_SIZE, Row
from ...db.dialects import dialect_of
from ..limits import HOLD_INDEX, OPEN, RUNNING, Hold, Start, Turnstile, Usage
from .claim_rows import as_claim, with_payloads, with_small_payload
from .claimable import ORDER_COLUMNS, Claimable, Lane, Parked, Query, place_in_order, select_all

_MOST_AT_ONCE = 32
_BREATH = timedelta(seconds=0.005)  # In which another worker can have the turn.
_UNCLAIMED = {"worker": "", "token": ""}


@dataclass
class Outlook:
    """What one claim has learned about limited jobs, for its worker and for the next claim."""

    is_unsettled: bool = False  # Some may be able to start, and it could not get to them.
    look_again_at: datetime | None = None
    is_sifting: bool = False  # There is a backlog to park, so it is worth reading far.
    locked_by_others: set[int] = field(default_factory=set)

    def look_again(self, instant: datetime) -> None:
        self.look_again_at = min(instant, self.look_again_at or instant)


def bucket_of(claim: Claim, limit: Limit) -> int:
    payload = claim.read_payload() if limit.per else None
    return limit.bucket(registry.key_of(limit, claim.name, payload))


class Limiter:
    """Lasts for one claim's transaction: `offer`, then claim any first few, then `record`."""

    def __init__(self, jobs: QuerySet[Any], among: Claimable, outlook: Outlook) -> None:
        self.now = clock.now()
        self._jobs, self._among, self._outlook = jobs, among, outlook
        self._dialect, self._holds = dialect_of(jobs.db), Hold.objects.using(jobs.db)
        self._usage: Usage | None = None
        self._touched: set[Parked] = set()
        self._to_park: dict[int, Row] = {}

    def offer(self, wanted: int) -> list[Row]:
        """Limited jobs that may all start now, locked and in order."""
        if not (self._among.limited_lanes and self._take_turn()):
            return []
        self.now = clock.now()
        # Counted before the holds are read. Counts only fall meanwhile, so a bucket that has room
        # shows its hold as open, and a newcomer cannot pass the jobs that are parked there.
        self._usage = Usage(self._jobs.db, self.now)
        most = min(wanted, _MOST_AT_ONCE)
        candidates, horizon = self._candidates(most)
        rows = self._lock(candidates)
        read = list(with_payloads(self._dialect, rows))
        offered = self._choose(read, self._usage, most, horizon)
        if len(offered) < wanted and (horizon or len(read) < len(rows) or len(offered) == most):
            self._unsettle()
        self._outlook.is_sifting = len(offered) < most and bool(horizon and self._to_park)
        return offered

    def record(self, claims: Sequence[Claim]) -> dict[int, int]:
        """Count these starts, and park what must wait. Returns the bucket of each limited job."""
        buckets, starts = {}, list[Row]()
        for claim in claims:
            if (limit := registry.limit_of(claim.name)) and not claim.has_expired(self.now):
                buckets[claim.job_id] = bucket = bucket_of(claim, limit)
                if limit.starts:
                    times = {"at": self.now, "counts_until": self.now + limit.window}
                    starts.append({"limit": limit.name, "bucket": bucket, **times})
        if starts:
            bulk.insert(Start.objects.using(self._jobs.db), starts)
        if self._usage:
            self._usage.started.update(start["bucket"] for start in starts)
        return buckets

    def update_holds(self) -> None:
        """After the claimed jobs have left their lanes."""
        if not (self._usage and self._touched):
            return
        bulk.update(self._jobs, self._to_park)
        columns, anything = (*Parked._fields, *ORDER_COLUMNS), Claimable()
        firsts = [anything.query(self._dialect, parked, columns, 1) for parked in self._touched]
        holds = [self._hold_for(row, self._usage) for row in select_all(self._jobs, firsts)]
        self._holds.with_ids([number_for(*parked) for parked in self._touched]).delete()
        self._holds.bulk_create(holds)

    def _take_turn(self) -> bool:
        """Only if there is something to decide, and never by waiting: its holder may be frozen."""
        signs = select_all(
            self._holds, [self._signs_in(lane) for lane in self._among.limited_lanes]
        )
        openings = [sign["opens_at"] for sign in signs if sign["opens_at"]]
        for opening in openings:
            if opening > self.now:
                self._outlook.look_again(opening)
        if not (any(sign["newcomer"] for sign in signs) or any(at <= self.now for at in openings)):
            return False
        if (turn := signs[0]["turn"]) is None:
            Turnstile.objects.using(self._jobs.db).bulk_create(
                [Turnstile(1)], ignore_conflicts=True
            )
        # If the count has moved, then under REPEATABLE READ our snapshot lacks somebody's claims.
        ours = f"SELECT id FROM django_cron_jobs_turnstile WHERE turn = {turn or 0:d}"
        if not self._dialect.execute(ours + self._dialect.skip_locked):
            self._unsettle()
            return False
        self._dialect.execute("UPDATE django_cron_jobs_turnstile SET turn = turn + 1")
        return True

    def _signs_in(self, lane: Lane) -> Query:
        newcomer, values = self._among.query(self._dialect, lane, ["id"], 1)
        opening = self._holds_in(lane, "opens_at", 1)
        return (
            f"SELECT ({newcomer}) AS newcomer, ({opening}) AS opens_at, "
            "(SELECT turn FROM django_cron_jobs_turnstile) AS turn",
            [*values, *lane],
        )

    def _holds_in(self, lane: Lane, columns: str, limit: int, condition: str = "") -> str:
        """Those that are not full of running jobs: the open ones in order, then the others."""
        if running := _limit(lane.name).running:
            condition += f" AND (SELECT COUNT(*) {RUNNING} AND bucket = hold.bucket) < {running:d}"
        if self._among.due_by:
            condition += f" AND run_at <= {self._dialect.literal(self._among.due_by)}"
        return (
            f"SELECT {columns} FROM django_cron_jobs_hold AS hold"
            f"{self._dialect.force_index.format(HOLD_INDEX)} WHERE queue = %s AND name = %s"
            f"{condition} ORDER BY opens_at, priority DESC, run_at, job_id LIMIT {limit:d}"
        )

    def _candidates(self, wanted: int) -> tuple[list[Row], tuple[Any, ...] | None]:
        """The first newcomers and parked jobs, and the place up to which none is missing."""
        lanes, among = self._among.limited_lanes, self._among
        wanted += min(len(self._outlook.locked_by_others), _MOST_AT_ONCE)
        depth = BATCH_SIZE if self._outlook.is_sifting else 4 * wanted
        newcomers = among.fronts_of(self._jobs, lanes, ORDER_COLUMNS, depth)
        holds, queries = self._open_holds(wanted), []
        for place, hold in enumerate(holds):
            parked, limit = _parked(hold), _limit(hold["name"])
            most = min(wanted - place, limit.running or wanted, limit.starts or wanted)
            most += bool(self._outlook.locked_by_others)
            queries.append(among.query(self._dialect, parked, ORDER_COLUMNS, most))
            self._touched.add(parked)
        cut_short = [
            rows[-1] for rows, most in ((newcomers, depth), (holds, wanted)) if rows[most - 1 :]
        ]
        horizon = min(map(place_in_order, cut_short), default=None)
        return newcomers + select_all(self._jobs, queries), horizon

    def _open_holds(self, wanted: int) -> list[Row]:
        lanes, opened = self._among.limited_lanes, self._dialect.literal(OPEN)
        for lane in lanes:
            if _limit(lane.name).starts:
                self._dialect.execute(
                    f"UPDATE django_cron_jobs_hold SET opens_at = {opened} "
                    f"WHERE queue = %s AND name = %s AND opens_at > {opened} "
                    f"AND opens_at <= {self._dialect.literal(self.now)}",
                    lane,
                )
        columns = "queue, name, bucket, priority, run_at, job_id AS id"
        is_open = f" AND opens_at <= {opened}"
        queries = [(self._holds_in(lane, columns, wanted, is_open), [*lane]) for lane in lanes]
        return select_all(self._holds, queries, first=wanted)

    def _lock(self, candidates: Sequence[Row]) -> list[Row]:
        """Another claim's passing lock is waited out once, or later jobs would pass that one."""
        if not (ids := {row["id"] for row in candidates}):
            return []
        rows = bulk.select(
            self._jobs,
            f"SELECT {', '.join(with_small_payload(self._dialect))}, status, bucket "
            f"FROM django_cron_jobs_job WHERE id IN ({bulk.id_list(ids)})"
            + self._dialect.skip_locked,
            (),
        )
        busy, known = ids - {row["id"] for row in rows}, self._outlook.locked_by_others
        self._outlook.locked_by_others = busy
        if busy - known:
            self._unsettle()
            return []
        return sorted((row for row in rows if row["status"] == "pending"), key=place_in_order)

    def _choose(
        self, rows: Sequence[Row], usage: Usage, wanted: int, horizon: tuple[Any, ...] | None
    ) -> list[Row]:
        claims = [as_claim(row | _UNCLAIMED | {"attempts": row["attempts"] + 1}) for row in rows]
        buckets = [bucket_of(claim, _limit(claim.name)) for claim in claims]
        limits = {each.bucket: _limit(each.name) for each in self._touched}
        usage.count_starts(
            limits | {b: _limit(c.name) for c, b in zip(claims, buckets, strict=True)}
        )
        offered: list[Row] = []
        taken: Counter[int] = Counter()
        for row, claim, bucket in zip(rows, claims, buckets, strict=True):
            if len(offered) == wanted:
                break
            if claim.has_expired(self.now):  # It is claimed only to be skipped.
                offered.append(row)
            elif taken[bucket] >= usage.room(bucket, _limit(claim.name)):
                if row["bucket"] != bucket:
                    self._to_park[claim.job_id] = {"bucket": bucket}
                    self._touched.add(Parked(row["queue"], claim.name, bucket))
            elif not horizon or place_in_order(row) <= horizon:
                offered.append(row)
                taken[bucket] += 1
        return offered

    def _hold_for(self, first: Row, usage: Usage) -> Hold:
        parked, limit = _parked(first), _limit(first["name"])
        if opens_at := usage.opens_at(parked.bucket, limit):
            self._outlook.look_again(opens_at)
        return Hold(
            id=number_for(*parked),
            **parked._asdict(),
            rule=Hold.rule_of(limit),
            opens_at=opens_at or OPEN,
            priority=first["priority"],
            run_at=first["run_at"],
            job_id=first["id"],
        )

    def _unsettle(self) -> None:
        self._outlook.is_unsettled = True
        self._outlook.look_again(clock.now() + _BREATH)


def _limit(job_name: str) -> Limit:
    limit = registry.limit_of(job_name)
    assert limit, "Only limited lanes come here."
    return limit


def _parked(row: Row) -> Parked:
    return Parked(row["queue"], row["name"], row["bucket"])
