"""The classes that the MIDDLEWARE setting names, which see each enqueue and wrap each attempt.

Besides `enqueue` and `run`, our own have two private methods. `_step` wraps a step, and
`_on_unwitnessed_failure` hears of an attempt whose process could not see how it failed.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import lru_cache
from typing import Any

from django.utils.module_loading import import_string

from ..util import conf


def methods(name: str) -> list[Callable[..., Any]]:
    """That method of each middleware that has it, outermost first."""
    return _methods(conf.settings(), name)


@lru_cache(maxsize=8)
def _methods(settings: conf.Settings, name: str) -> list[Callable[..., Any]]:
    return [getattr(each, name) for each in _instances(settings) if hasattr(each, name)]


@lru_cache(maxsize=1)
def _instances(settings: conf.Settings) -> list[object]:
    return [import_string(path)() for path in settings.middleware]


@contextmanager
def around(name: str, subject: object) -> Iterator[None]:
    """Enter the context manager that each method of that name returns for `subject`."""
    with ExitStack() as stack:
        for method in methods(name):
            _enter(stack, method(subject))
        yield


def _enter(stack: ExitStack, manager: AbstractContextManager[object]) -> None:
    """Unlike `enter_context`, this lets no exception be suppressed."""

    def leave(*exc_info: Any) -> None:
        manager.__exit__(*exc_info)

    manager.__enter__()
    stack.push(leave)
