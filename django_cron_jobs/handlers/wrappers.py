"""Finding the decorators above `@job`, so that a job runs what a direct call would run."""

import ast
import inspect
import linecache
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any


def outermost(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """What the function's name is bound to in its module, if that is the function or wraps it."""
    bound: Any = sys.modules.get(function.__module__)
    if getattr(bound, "__dict__", {}).get(function.__qualname__) is function:  # The usual case.
        return function  # type: ignore[no-any-return]
    for name in function.__qualname__.split("."):
        bound = inspect.getattr_static(bound, name, None)
    bound = bound.__func__ if type(bound) is staticmethod else bound
    layers, seen = [bound], set()
    for layer in layers:
        if layer is function:
            return bound  # type: ignore[no-any-return]
        if id(layer) not in seen and callable(layer) and not isinstance(layer, type):
            seen.add(id(layer))
            layers += _held_by(layer)
    return None


def _held_by(wrapper: Any) -> list[Any]:
    held = list(getattr(wrapper, "__dict__", {}).values())  # This includes `__wrapped__`.
    if type(wrapper) is partial:
        held += [wrapper.func, *wrapper.args]
    if type(wrapper) is FunctionType:
        with suppress(ValueError):  # A cell that is still empty.
            held += [cell.cell_contents for cell in wrapper.__closure__ or ()]
    return held


def is_below_another_decorator(file: str, line: int) -> bool:
    """Whether the source has a decorator at this place, with another one above it."""
    return any(
        each.lineno <= line <= (each.end_lineno or each.lineno)
        for node in ast.walk(ast.parse("".join(linecache.getlines(file))))
        for each in getattr(node, "decorator_list", [])[1:]
    )
