from collections.abc import Collection
from typing import Any, Self

from django.db import models
from django.db.models.base import ModelState


class TracksEdits(models.Model):
    """Knows which fields were changed on this instance, so that `save` undoes nobody's work."""

    _as_loaded: dict[str, Any] = {}

    class Meta:
        abstract = True

    @classmethod
    def from_db(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().from_db(*args, **kwargs)
        instance._remember(instance.__dict__)
        return instance

    @classmethod
    def from_row(cls, alias: str, row: dict[str, Any]) -> Self:
        """The same in a fifth of the time, as unpickling does it. Missing columns are deferred.

        It keeps `row` for itself.
        """
        instance = cls.__new__(cls)
        instance.__dict__ = row.copy()
        instance._state, instance._as_loaded = ModelState(), _with_fingerprints(row)
        instance._state.adding, instance._state.db = False, alias
        return instance

    def refresh_from_db(
        self, using: str | None = None, fields: Any = None, from_queryset: Any = None
    ) -> None:
        super().refresh_from_db(using, fields, from_queryset)
        self._remember(fields or self.__dict__)

    def _remember(self, names: Collection[str]) -> None:
        now = self.__dict__
        loaded = now.copy() if names is now else {name: now[name] for name in names if name in now}
        loaded.pop("_as_loaded", None)
        self._as_loaded = self._as_loaded | _with_fingerprints(loaded)

    def _edited_fields(self, since: "TracksEdits | None" = None) -> set[str]:
        before, now = (since or self)._as_loaded, self.__dict__
        columns = (field for field in self._meta.concrete_fields if not field.generated)
        return {
            name
            for name in now.keys() & {field.attname for field in columns if not field.primary_key}
            if name not in before
            or before[name] != (_fingerprint(now[name]) if name in _JSON else now[name])
        }


_JSON = {
    "payload",
    "payload_types",
    "result",
    "progress",
    "declared",
    "declared_extra",
    "waiting_times",
}


def _with_fingerprints(loaded: dict[str, Any]) -> dict[str, Any]:
    for name in _JSON:
        if loaded.get(name) is not None:
            loaded[name] = _fingerprint(loaded[name])
    return loaded


def _fingerprint(value: object) -> int | None:
    """JSON can be edited in place, and Python would call 1 and True the same."""
    try:
        return None if value is None else hash(repr(value))
    except (RecursionError, ValueError):
        return id(value)
