"""Restoring `threading.local` values, in which packages keep the current tenant or user."""

import gc
import threading
from typing import Any

from django.db import connections

LATE = "a threading.local that did not exist when the project had loaded"

# By id, since a subclass may define equality. The template fills it too, so that a forked child
# need not walk the objects that it shares.
_known: dict[int, threading.local] = {}


def discover() -> None:
    """Look for thread-locals among the objects that `gc.freeze` has not hidden."""
    djangos = connections._connections._storage  # type: ignore[attr-defined]
    for each in gc.get_objects():
        # isinstance() would evaluate lazy objects.
        if issubclass(type(each), threading.local) and each is not djangos:
            _known[id(each)] = each


class Snapshot:
    """The values that the known thread-locals have in the calling thread."""

    def __init__(self) -> None:
        self._saved = {key: (_values(each), _copy(_values(each))) for key, each in _known.items()}

    def restore(self) -> bool:
        """Call it in the same thread. False if one that was discovered since holds a value.

        Nobody can tell whether the job set that value, or the import that made the thread-local.
        """
        for values, saved in self._saved.values():
            if values or saved:
                values.clear()
                values.update(_copy(saved))
        if len(self._saved) < len(_known):
            late = {key: _values(_known[key]) for key in _known.keys() - self._saved.keys()}
            if any(late.values()):
                return False
            self._saved |= {key: (values, {}) for key, values in late.items()}
        return True


def _values(local: threading.local) -> dict[str, Any]:
    return threading.local.__getattribute__(local, "__dict__")  # type: ignore[no-any-return]


def _copy(values: dict[str, Any]) -> dict[str, Any]:
    """Containers are copied too, because a stack of tenants is changed in place."""
    return {
        name: value.copy() if type(value) in (list, dict, set) else value
        for name, value in values.items()
    }
