"""The two ways in which `each` goes through its items, and finds its place in them again."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Set, Sized
from itertools import chain, islice, repeat
from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.db.models import F, Model, QuerySet, query
from django.db.models.manager import BaseManager
from django.db.models.utils import create_namedtuple_class

from ..exceptions import InvalidInputError, InvalidStepError
from ..util import values
from ..util.masking import mask
from ..util.text import abridged
from . import payloads

PAGE_SIZE = 2000
# What one call is given, as: the position after it, how many items that is, and the argument.
Call = tuple[Any, int, Any]
_KEY = "cron_jobs_pk"
_ADDRESS = re.compile(" at 0x[0-9a-f]+")


def walk(name: str, items: object, size: int | None, atomic: bool) -> "Walk":
    try:
        size = None if size is None else values.integer("size", size, minimum=1)
    except InvalidInputError as error:
        raise InvalidStepError.of(name, f"the size {error.reason}") from None
    if isinstance(items, QuerySet | BaseManager):
        return ByKey(name, items.all(), size, atomic)
    if isinstance(items, Set) and not isinstance(items, type({}.keys()) | type({}.items())):
        raise InvalidStepError.of(name, "a set's order differs in each process. Use sorted().")
    if not isinstance(items, Iterable):
        raise InvalidStepError.of(name, f"{abridged(items)} is not a queryset or an iterable.")
    return ByPosition(name, items, size)


class ByKey:
    """A queryset, in pages by primary key. Its position is the last key."""

    def __init__(self, name: str, rows: QuerySet[Any], size: int | None, atomic: bool) -> None:
        if problem := _why_not_by_key(rows, atomic):
            raise InvalidStepError.of(name, problem)
        self._name, self._rows, self._size, self._atomic = name, rows.order_by("pk"), size, atomic

    def store(self, position: Any) -> Any:
        try:
            return {"after": payloads.with_types("its primary key", position)[0]}
        except InvalidInputError as error:
            raise InvalidStepError.of(self._name, error.reason) from None

    def load(self, stored: Any) -> Any:
        if "after" not in stored:
            raise InvalidStepError.of(self._name, "it began on a list, and now has a queryset.")
        return tuple(key) if isinstance(key := stored["after"], list) else key

    def total(self, done: int, position: Any) -> int | None:
        return done + self._after(position).count()

    def calls(self, position: Any) -> Iterator[Call]:
        """In an atomic loop the argument is only a list of keys, for `lock`."""
        rows: Any = self._rows
        is_simple = rows._fields is None and not rows._prefetch_related_lookups and not _joins(rows)
        if is_simple and not (self._size or self._atomic):
            return self._one_by_one(position)
        return chain.from_iterable(self._pages(position))

    def lock(self, count: int, keys: list[Any]) -> tuple[int, Any]:
        """Read these rows again, leaving out those that no longer match."""
        # Lock them apart from the filter, since FOR UPDATE refuses many joins and annotations.
        table = self._rows.model._base_manager.using(DEFAULT_DB_ALIAS)
        list(table.select_for_update().filter(pk__in=keys).order_by("pk"))
        _, rows = self._read(self._rows.using(DEFAULT_DB_ALIAS).filter(pk__in=keys), None)
        return len(rows), rows if self._size else next(iter(rows), None)

    def describe(self, position: Any, count: int, argument: object) -> str:
        last = f"{self._rows.model.__name__} {position}"
        return f"the {count} rows up to {last}" if self._size else last

    def _after(self, key: Any) -> QuerySet[Any]:
        return self._rows if key is None else self._rows.filter(pk__gt=key)

    def _one_by_one(self, key: Any) -> Iterator[Call]:
        """Make each instance only when its turn comes. Keeping a page of them is slower."""
        while True:
            first = key
            page: Iterable[Any] = query.ModelIterable(self._after(key)[:PAGE_SIZE])
            for row in page:
                yield (key := row.pk), 1, row
            if key is first:
                return

    def _pages(self, key: Any) -> Iterator[Iterable[Call]]:
        size = self._size or 1
        page_size = max(PAGE_SIZE // size, 1) * size
        while True:
            if self._atomic:
                page = self._after(key).values_list("pk", flat=True)[:page_size]
                rows = keys = list(dict.fromkeys(page))
            else:
                keys, rows = self._read(self._after(key), page_size)
            if not keys:
                return
            if self._size or self._atomic:
                ends = [min(at + size, len(keys)) for at in range(0, len(keys), size)]
                spans = zip([0, *ends], ends, strict=False)
                yield [(keys[end - 1], end - at, rows[at:end]) for at, end in spans]
            else:
                yield zip(keys, repeat(1), rows)
            key = keys[-1]

    def _read(self, rows: Any, most: int | None) -> tuple[list[Any], list[Any]]:
        """The keys and the items. The keys are taken now, since `delete()` empties a row's."""
        if rows._fields is None:
            items = list(rows[:most])
            keys = [each.pk for each in items]
        else:
            keys, items = _values_with_keys(rows, most)
        if len(set(keys)) == len(keys):
            return keys, items
        if rows._fields is not None:
            raise InvalidStepError.of(self._name, "a join gives several rows for one primary key.")
        once_each = dict(zip(keys, items, strict=True))
        return list(once_each), list(once_each.values())


def _joins(rows: Any) -> bool:
    return len(rows.query.alias_map) > 1


def _why_not_by_key(rows: Any, atomic: bool) -> str:
    pk, asked = rows.model._meta.pk, rows.query
    if asked.is_sliced:
        return "a sliced queryset would hold other rows on resuming. Filter it instead."
    is_by_key = all(each in ("pk", pk.name, pk.attname) for each in asked.order_by)
    if not (is_by_key and asked.standard_ordering) or asked.extra_order_by:
        return "a queryset is walked by primary key, so it can have no other order."
    is_grouped = rows._fields is not None and (asked.distinct or isinstance(asked.group_by, tuple))
    if asked.combinator or asked.distinct_fields or is_grouped:
        return "this queryset combines or groups rows, so it cannot be walked by primary key."
    if atomic and (alias := rows.select_for_update().db) != DEFAULT_DB_ALIAS:
        return f"atomic=True covers only 'default', and these rows are in {alias!r}."
    return ""


def _values_with_keys(rows: Any, most: int | None) -> tuple[list[Any], list[Any]]:
    shape, keyed = rows._iterable_class, rows.annotate(**{_KEY: F("pk")})
    if shape is query.ValuesIterable:
        found = list(keyed[:most])
        return [row.pop(_KEY) for row in found], found
    names = rows._fields or [
        *(field.attname for field in rows.model._meta.concrete_fields),
        *rows.query.annotation_select,
    ]
    found = list(keyed.values_list(_KEY, *names)[:most])
    items = [row[1] if shape is query.FlatValuesListIterable else row[1:] for row in found]
    if shape is query.NamedValuesListIterable:
        items = [create_namedtuple_class(*names)(*each) for each in items]
    return [row[0] for row in found], items


class ByPosition:
    """Any other iterable. Its position is how many items are done, and the last one's identity."""

    def __init__(self, name: str, items: Iterable[Any], size: int | None) -> None:
        self._name, self._items, self._size = name, items, size

    def store(self, position: Any) -> Any:
        return {"index": position[0], "fingerprint": _fingerprint(position[1])}

    def load(self, stored: Any) -> Any:
        if "index" not in stored:
            raise InvalidStepError.of(self._name, "it began on a queryset, and now has a list.")
        return stored["index"], stored["fingerprint"]

    def total(self, done: int, position: Any) -> int | None:
        return len(self._items) if isinstance(self._items, Sized) else None

    def calls(self, position: Any) -> Iterator[Call]:
        items, (index, fingerprint) = iter(self._items), position or (0, None)
        if index:
            last = list(islice(items, index - 1, index))
            if not last or _fingerprint(_identity(last[0])) != fingerprint:
                raise InvalidStepError.of(
                    self._name,
                    f"it had done {index:,} items, and the last of those is no longer in its "
                    "place. Give it the same items in every attempt, such as a step's result.",
                )
        while batch := list(islice(items, self._size or 1)):
            index += len(batch)
            # Identify it now, since the function may change it.
            yield (index, _identity(batch[-1])), len(batch), batch if self._size else batch[0]

    def lock(self, count: int, argument: Any) -> tuple[int, Any]:
        return count, argument

    def describe(self, position: Any, count: int, argument: object) -> str:
        if self._size:
            return f"items {position[0] - count + 1} to {position[0]}"
        return f"item {position[0]}, {abridged(mask(argument), 60)}"


Walk = ByKey | ByPosition


def _identity(item: object) -> object:
    """A value that is the same for this item in every process."""
    if type(item) in (int, str):
        return item
    try:
        return json.dumps(item, sort_keys=True, default=_as_json)
    except (TypeError, ValueError):  # Its keys cannot be sorted, or it contains itself.
        return _ADDRESS.sub("", repr(item))


def _as_json(value: object) -> object:
    if isinstance(value, Model):
        return value._meta.label, value.pk
    if isinstance(value, set | frozenset):
        return sorted(str(_identity(each)) for each in value)
    return _ADDRESS.sub("", repr(value))


def _fingerprint(identity: object) -> str:
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]
