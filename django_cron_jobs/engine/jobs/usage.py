"""Counting what each bucket is using of its limit. There is no stored counter that could drift."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime

from ...db import limits
from ...db.bulk import id_in
from ...db.dialects import dialect_of
from ...handlers import registry
from ...handlers.limits import Limit
from ...models import Job
from ...models.job import jobs_db
from ...util.values import MAX_INTEGER


class Usage:
    def __init__(
        self,
        now: datetime,
        by_name: Mapping[str, Limit],
        known: Mapping[int, int] = {},
        among: Collection[int] | None = None,
    ) -> None:
        """`known` is an earlier `buckets`. If `among` is given, only those jobs can be running."""
        self._dialect, self.now = dialect_of(jobs_db()), now
        running = (
            limits.running_jobs(self._dialect, by_name)
            if among is None
            else limits.still_running(self._dialect, among)
        )
        # A job's stored bucket is by the code that claimed it. That may have had another name or
        # key for the limit, or no limit, so work the bucket out again for the names that we know.
        ours = {pk: by_name[name] for pk, name, _ in running if name in by_name}
        new = {pk: limit for pk, limit in ours.items() if pk not in known}
        per_key = Job.objects.filter(id_in([pk for pk, limit in new.items() if limit.per]))
        keys = {
            pk: registry.key_of(new[pk], name, payload)
            for pk, name, payload in per_key.values_list("id", "name", "payload")
        }
        self.buckets = {pk: known.get(pk, stored) for pk, _, stored in running}  # By job id.
        self.buckets |= {pk: limit.bucket(keys.get(pk)) for pk, limit in new.items()}
        self.running = Counter(self.buckets.values())
        self.started: Counter[int] = Counter()
        self._oldest_start: dict[int, datetime] = {}
        self._limits = {self.buckets[pk]: limit for pk, limit in ours.items()}

    @property
    def full(self) -> list[int]:
        """The buckets that our own handlers' running jobs show to have no room."""
        return [bucket for bucket, limit in self._limits.items() if self.room(bucket, limit) <= 0]

    def count_starts(self, by_bucket: Mapping[int, Limit]) -> None:
        """Read the recent starts of these buckets. Call it before asking about them."""
        by_window = defaultdict(list)
        for bucket, limit in by_bucket.items():
            if limit.starts:
                by_window[limit.window].append(bucket)
        for window, buckets in by_window.items():
            counted = limits.count_starts(self._dialect, buckets, self.now - window)
            for bucket, count, oldest in counted:
                self.started[bucket], self._oldest_start[bucket] = count, oldest

    def room(self, bucket: int, limit: Limit) -> int:
        """How many more jobs of this bucket may start now."""
        return min(
            (limit.running or MAX_INTEGER) - self.running[bucket],
            (limit.starts or MAX_INTEGER) - self.started[bucket],
        )

    def opens_at(self, bucket: int, limit: Limit) -> datetime | None:
        """When the rate next allows a start, or None if it does now."""
        if limit.starts and self.started[bucket] >= limit.starts:
            return self._oldest_start.get(bucket, self.now) + limit.window
        return None
