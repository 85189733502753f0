"""An oracle that shares no code with the package: it watches a clock, one tick at a time.

Each random field is drawn as text together with what it means, so the oracle parses nothing.
"""

import calendar
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

MINUTE = timedelta(minutes=1)
DAY = timedelta(days=1)

ZONE_YEARS = [
    ("America/New_York", 2027),
    ("Europe/Dublin", 2027),  # Negative daylight saving.
    ("Australia/Lord_Howe", 2027),  # Half an hour.
    ("Antarctica/Troll", 2027),  # Two hours.
    ("Pacific/Chatham", 2027),  # At 02:45.
    ("America/Santiago", 2027),  # At midnight.
    ("America/Havana", 2027),  # Midnight itself repeats.
    ("America/Nuuk", 2027),  # The last hour of the day is skipped.
    ("America/St_Johns", 2005),  # At 00:01, back into the day before.
    ("Asia/Kathmandu", 1985),  # A quarter of an hour, at the new year.
    ("Pacific/Apia", 2011),  # A skipped day.
    ("Pacific/Kwajalein", 1969),  # 23 repeated hours, before the epoch.
]


@cache
def changes(name, year):
    """The instants, to within an hour, at which the zone's offset changed that year."""
    zone = ZoneInfo(name)
    hours = [datetime(year, 1, 1, tzinfo=UTC) + timedelta(hours=n) for n in range(366 * 24)]
    offsets = [hour.astimezone(zone).utcoffset() for hour in hours]
    return [hours[n] for n in range(1, len(hours)) if offsets[n] != offsets[n - 1]]


@dataclass
class Cron:
    text: str
    seconds: set
    minutes: set
    hours: set
    on_day: object
    follows_clock: bool

    def matches(self, wall):
        return wall.minute in self.minutes and wall.hour in self.hours and self.on_day(wall)

    def step(self, zone, start, end):
        """Every due instant from `start` to `end`, which are whole minutes."""
        due = set()
        instant = start - DAY  # Start early enough to see a repeated hour's first pass.
        furthest = instant.astimezone(zone).replace(tzinfo=None)
        while (instant := instant + MINUTE) < end:
            wall = instant.astimezone(zone).replace(tzinfo=None)
            if (self.follows_clock or wall > furthest) and self.matches(wall):
                due.update(instant + timedelta(seconds=second) for second in self.seconds)
            while furthest < wall:
                furthest += MINUTE
                if furthest < wall and not self.follows_clock and self.matches(furthest):
                    due.add(instant)
        return sorted(instant for instant in due if instant >= start)


def random_field(rng, low, high, near):
    values = list(range(low, high + 1))
    first = values[(near - low + rng.randint(-2, 1)) % len(values)]
    other, step = rng.choice(values), rng.randint(2, len(values) // 2)
    around = (values * 2)[first - low :]
    span = around[: around.index(other) + 1]
    text, meaning = rng.choice(
        [
            ("*", values),
            (f"*/{step}", values[::step]),
            (f"{first}", [first]),
            (f"{first}-{first}", [first]),
            (f"{first},{other}", [first, other]),
            (f"{first}-{other}", span),
            (f"{first}-{other}/{step}", span[::step]),
            (f"{first}/{step}", values[first - low :: step]),
        ]
    )
    return text, set(meaning)


def random_days(rng, near):
    """The day of month, month and day of week fields, and a test of a date against them."""

    def weekday(date):
        return date.isoweekday() % 7

    def days_left(date):
        return calendar.monthrange(date.year, date.month)[1] - date.day

    day, days = random_field(rng, 1, 31, near.day)
    month, months = random_field(rng, 1, 12, near.month)
    dow, dows = random_field(rng, 0, 6, weekday(near))
    same, nth = weekday(near), (near.day + 6) // 7
    choices = [
        *[("* * *", lambda date: True)] * 5,
        (f"{day} {month} *", lambda date: date.day in days and date.month in months),
        (f"? * {dow}", lambda date: weekday(date) in dows),
        (f"{near.day},L * *", lambda date: date.day == near.day or days_left(date) == 0),
        (f"* * {same}L", lambda date: weekday(date) == same and days_left(date) < 7),
        (f"* * {same}#{nth}", lambda date: weekday(date) == same and (date.day + 6) // 7 == nth),
    ]
    if "*" not in day + dow:
        choices.append((f"{day} * {dow}", lambda date: date.day in days or weekday(date) in dows))
    return rng.choice(choices)


def random_cron(rng, near):
    """An expression that is likely to match around the wall time `near`."""
    minute, minutes = random_field(rng, 0, 59, rng.choice([0, 1, 15, 30, 45, 59]))
    hour, hours = random_field(rng, 0, 23, near.hour)
    days, on_day = random_days(rng, near)
    second, seconds = rng.choice([("", {0}), ("", {0}), ("59 ", {59}), ("*/30 ", {0, 30})])
    text = f"{second}{minute} {hour} {days}"
    return Cron(text, seconds, minutes, hours, on_day, "*" in (minute[0], hour[0]))
