"""Reads one field of an expression into the plain list of values that croniter is given.

croniter's own reading of ranges and steps has surprises (to it `9-9` is every hour), and its
errors do not name the field. So it only ever sees numbers, `l`, `15w`, `5#3` and `l5`.
"""

import re
from dataclasses import dataclass

from ..exceptions import did_you_mean

_SETS_OF_DAYS = dict.fromkeys(["weekday", "workday"], "MON-FRI") | {"weekend": "SAT,SUN"}
SPAN = re.compile(r"(?:\*|(?P<first>[^*/-]+)(?:-(?P<last>[^*/-]+))?)(?:/(?P<step>[0-9]+))?")


class FieldError(ValueError):
    """A problem with a field. The message completes a sentence that names the field."""


@dataclass(frozen=True)
class Field:
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return self.high - self.low + 1

    def read(self, text: str) -> list[str]:
        if text == "*":
            return ["*"]
        items = text.upper().split(",")
        if "" in items:
            raise FieldError("the list has an empty item. Remove the extra comma.")
        if len(items) > 1 and any(item.startswith("*") for item in items):
            raise FieldError(
                f"'*' cannot be part of a list. Write it as the range {self.low}-{self.high}."
            )
        return list(dict.fromkeys(value for item in items for value in self.read_item(item)))

    def read_item(self, item: str) -> list[str]:
        if re.fullmatch(r"[HR](\(.*\))?(/.*)?", item):
            raise FieldError("random and hashed values (R, H) are not supported. Pick a number.")
        if "?" in item:
            raise FieldError("'?' can only stand alone, for the day of month or the day of week.")
        span = SPAN.fullmatch(item)
        if not span:
            raise FieldError(f"{item!r} is not a value, a range (1-5) or a step (*/5).")

        first = self.read_value(span["first"]) if span["first"] else self.low
        if span["last"]:
            last = self.read_value(span["last"])
        else:
            last = self.high if span["step"] or not span["first"] else first
        offsets = range(0, self.distance(first, last) + 1, self.read_step(span["step"] or "1"))
        return [str(self.low + (first - self.low + offset) % self.size) for offset in offsets]

    def distance(self, first: int, last: int) -> int:
        """A range that runs backwards, such as 22-2 or FRI-MON, wraps around."""
        return last - first if first <= last else (last - first) % self.size

    def read_step(self, text: str) -> int:
        if int(text) == 0:
            raise FieldError("a step cannot be 0.")
        if int(text) > self.size:
            raise FieldError(
                f"a step of {text} is longer than the field ({self.low}-{self.high}), and steps "
                "do not carry over. Put the step in a larger field, as in '0 */2 * * *', "
                "or write an interval, such as '@every 90m'."
            )
        return int(text)

    def read_value(self, text: str) -> int:
        if text.isascii() and text.isdigit():
            if not self.low <= int(text) <= self.high:
                raise FieldError(f"{text} is out of range ({self.low}-{self.high}).")
            return int(text)
        for value, name in enumerate(self.names, self.low):
            if len(text) >= 3 and name.startswith(text):
                return value
        if self.names == DAY_NAMES and (days := _SETS_OF_DAYS.get(text.lower().removesuffix("s"))):
            raise FieldError(f"{text!r} is not the name of a day. Write {days}.")
        expected = "a number or a name" if self.names else "a number"
        raise FieldError(f"{text!r} is not {expected}.{did_you_mean(text, self.names)}")


class DayOfMonth(Field):
    def read(self, text: str) -> list[str]:
        values = super().read(text)
        if len(values) > 1 and any(value.endswith("w") for value in values):
            raise FieldError("W takes a single day, not a list.")
        return values

    def read_item(self, item: str) -> list[str]:
        if item == "L":
            return ["l"]
        if item == "LW":
            return ["31w"]  # croniter counts from the last day of a shorter month.
        if item.startswith("L-"):
            raise FieldError("counting back from the last day is not supported. Use L or a number.")
        if nearest := re.fullmatch(r"([0-9]+)W|W([0-9]+)", item):
            return [f"{self.read_value(nearest[1] or nearest[2])}w"]
        return super().read_item(item.replace("-L", "-31"))


class DayOfWeek(Field):
    def read(self, text: str) -> list[str]:
        values = super().read(text)
        if len({value.isdigit() for value in values}) > 1:
            raise FieldError("plain weekdays cannot share a list with # or L. Use two schedules.")
        return values

    def read_item(self, item: str) -> list[str]:
        if item == "L":
            raise FieldError("L needs a weekday, as in FRIL for the last Friday of the month.")
        if last := re.fullmatch(r"L(\w+)|(\w+)#?L", item):
            return [f"l{self.read_value(last[1] or last[2]) % 7}"]
        days, hash_sign, nth = item.partition("#")
        if not hash_sign:
            return super().read_item(item)
        if not days or nth not in {"1", "2", "3", "4", "5"}:
            raise FieldError("# goes between a weekday and a number from 1 to 5, as in FRI#3.")
        return [f"{day}#{nth}" for day in super().read_item(days)]

    def read_value(self, text: str) -> int:
        # Sunday is also 7. It stays 7 here so that 0-7 spans the week.
        return 7 if text.lstrip("0") == "7" else super().read_value(text)


class Year(Field):
    def distance(self, first: int, last: int) -> int:
        if first > last:
            raise FieldError(f"the range runs backwards. Did you mean {last}-{first}?")
        return last - first


MONTH_NAMES = (
    *("JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE"),
    *("JULY", "AUGUST", "SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER"),
)
DAY_NAMES = ("SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY")

FIELDS = (
    Field("second", 0, 59),
    Field("minute", 0, 59),
    Field("hour", 0, 23),
    DayOfMonth("day of month", 1, 31),
    Field("month", 1, 12, MONTH_NAMES),
    DayOfWeek("day of week", 0, 6, DAY_NAMES),
    Year("year", 1970, 2099),
)
