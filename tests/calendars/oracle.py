"""An oracle for calendars that shares no code with the package. It lists every day, and sorts."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import product
from zoneinfo import ZoneInfo

from django_cron_jobs import register_calendar
from tests.cron.stepper import DAY, MINUTE, changes

ZONES = [
    "Europe/Berlin",
    "America/Santiago",
    "America/Havana",
    "Australia/Lord_Howe",
    "Asia/Jerusalem",
]
DAYS = {
    "* * *": lambda day: True,
    "* * SUN": lambda day: day.weekday() == 6,
    "* * SAT,SUN": lambda day: day.weekday() >= 5,
    "* * MON,FRI": lambda day: day.weekday() in (0, 4),
    "1,L * *": lambda day: 1 in (day.day, (day + DAY).day),
    "1-31/3 * *": lambda day: day.day % 3 == 1,
}
HOURS = {"2": [2], "0,23": [0, 23], "9,18": [9, 18], "*/2": range(0, 24, 2)}
MINUTES = {"0": [0], "15,45": [15, 45]}
MARGIN = 50 * DAY


@dataclass
class Case:
    zone: ZoneInfo
    fields: tuple
    on_day_off: str
    middle: datetime
    holidays: set
    weekend: tuple

    @classmethod
    def draw(cls, rng):
        """Around a clock change or the new year, with some runs of holidays."""
        zone = rng.choice(ZONES)
        middle = rng.choice([*changes(zone, 2027), datetime(2028, 1, 1, tzinfo=UTC)])
        fields = tuple(rng.choice(list(each)) for each in (MINUTES, HOURS, DAYS))
        weekend = rng.choice([(5, 6), (5, 6), (4, 5), (6,), ()])
        case = cls(
            ZoneInfo(zone), fields, rng.choice(["skip", "next", "previous"]), middle, set(), weekend
        )
        case.change_holidays(rng)
        return case

    def change_holidays(self, rng):
        runs = [
            (rng.randint(-12, 12), rng.choice([1, 1, 2, 3, 9])) for _ in range(rng.randint(0, 3))
        ]
        self.holidays = {
            self.middle.date() + (at + n) * DAY for at, count in runs for n in range(count)
        }
        register_calendar("plant", self.holidays, weekend=self.weekend)

    @property
    def arguments(self):
        timing = {"cron": " ".join(self.fields), "timezone": self.zone.key}
        return timing | {"calendar": "plant", "on_day_off": self.on_day_off}

    def is_off(self, day: date):
        return day in self.holidays or day.weekday() in self.weekend

    def passes(self, wall):
        """The instants at which the clocks show this: none, one or two."""
        found = {wall.replace(tzinfo=self.zone, fold=fold).astimezone(UTC) for fold in (0, 1)}
        return sorted(at for at in found if at.astimezone(self.zone).replace(tzinfo=None) == wall)

    def first_instant(self, wall):
        while not self.passes(wall):
            wall += MINUTE
        return self.passes(wall)[0]

    def times_of(self, day):
        """Each due instant of this day, with the time of day that the expression names."""
        minutes, hours, days = self.fields
        found = {}
        for hour, minute in product(HOURS[hours], MINUTES[minutes]) if DAYS[days](day) else ():
            wall = datetime.combine(day, time(hour, minute))
            for due in self.passes(wall) if hours.startswith("*") else [self.first_instant(wall)]:
                found.setdefault(due, wall.time())
        return found

    def runs(self):
        """The due time of each run, by when it runs."""
        sources = defaultdict(list)
        for ahead in range(-MARGIN.days, MARGIN.days):
            day = target = self.middle.date() + timedelta(days=ahead)
            while self.is_off(target) and self.on_day_off != "skip":
                target += DAY if self.on_day_off == "next" else -DAY
            if not self.is_off(target) and self.times_of(day):
                sources[target].append(day)
        runs = {}
        for target, days in sources.items():
            source = target if target in days else max(days)
            for due, named in sorted(self.times_of(source).items()):
                moved = self.first_instant(datetime.combine(target, named))
                runs[due if source == target else moved] = due
        return dict(sorted(runs.items()))
