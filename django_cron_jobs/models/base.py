"""The abstract models."""

import hashlib
from collections import ChainMap
from collections.abc import Collection, MutableMapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from django.db import models
from django.db.models.base import ModelState

from ..db.transactions import PrimaryManager
from ..handlers.options import OPTIONS, OVERRIDABLE


class Bookkeeping(models.Model):
    """A table that only the engine writes, so it has no permissions."""

    objects: ClassVar[PrimaryManager[Self]] = PrimaryManager()

    class Meta:
        abstract = True
        default_permissions = ()


def option_column(name: str) -> Any:
    """A field for an option. While it is empty, the handler's value applies."""
    option = OPTIONS[name]
    assert option.column, f"The option {name} is stored, so it needs a column."
    return option.column(verbose_name=option.label, null=True, blank=True)


class OptionColumns(models.Model):
    """Has a column for each option that a row can override. They are added just below."""

    if TYPE_CHECKING:
        max_attempts: int | None
        retry_delay: float | None
        timeout: float | None
        start_within: float | None

    class Meta:
        abstract = True


for _name in OVERRIDABLE:
    OptionColumns.add_to_class(_name, option_column(_name))


class TracksEdits(models.Model):
    """Knows which fields were changed on this instance, so that `save` undoes nobody's work."""

    _as_loaded: MutableMapping[str, Any] = {}

    class Meta:
        abstract = True

    @classmethod
    def from_db(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().from_db(*args, **kwargs)
        instance.mark_unchanged()
        return instance

    @classmethod
    def from_row(cls, alias: str, row: dict[str, Any], like: Self | None = None) -> Self:
        """Like `from_db`, but five times as fast, because it skips `__init__` as unpickling does.

        Columns that `row` lacks are deferred. The caller must not use `row` afterwards.
        `like` is an earlier result with the same columns. Sharing its values halves the memory.
        """
        instance = cls.__new__(cls)
        instance.__dict__ = row.copy()
        instance._state, instance._as_loaded = ModelState(), _with_fingerprints(row)
        if like:
            shared = like._as_loaded
            own = {name: value for name, value in row.items() if value is not shared[name]}
            instance._as_loaded = ChainMap(own, shared)
        instance._state.adding, instance._state.db = False, alias
        return instance

    def refresh_from_db(
        self, using: str | None = None, fields: Any = None, from_queryset: Any = None
    ) -> None:
        super().refresh_from_db(using, fields, from_queryset)
        self.mark_unchanged(fields)

    def mark_unchanged(self, names: Collection[str] | None = None) -> None:
        """Take the current values of these fields, or of all, as the stored ones."""
        now = self.__dict__
        loaded = {name: now[name] for name in names if name in now} if names else now.copy()
        loaded.pop("_as_loaded", None)
        self._as_loaded = {**self._as_loaded, **_with_fingerprints(loaded)}

    def changed_fields(self, since: "TracksEdits | None" = None) -> set[str]:
        before, now = (since or self)._as_loaded, self.__dict__
        columns = (field for field in self._meta.concrete_fields if not field.generated)
        return {
            name
            for name in now.keys() & {field.attname for field in columns if not field.primary_key}
            if name not in before
            or before[name] != (_fingerprint(now[name]) if name in _JSON else now[name])
        }


_JSON = {"meta", "payload", "payload_types", "result", "progress", "declared", "waiting_times"}


def _with_fingerprints(loaded: dict[str, Any]) -> dict[str, Any]:
    for name in _JSON:
        if loaded.get(name) is not None:
            loaded[name] = _fingerprint(loaded[name])
    return loaded


def _fingerprint(value: object) -> object:
    """A hash of the repr, because JSON can be edited in place, and 1 == True in Python."""
    if value == {}:  # A `meta` that is NULL reads as this, which is no edit.
        return None
    try:
        # Not hash(), which differs in each process that unpickles the instance.
        return None if value is None else hashlib.blake2s(repr(value).encode()).digest()
    except (RecursionError, ValueError):
        return id(value)
