"""Where a job was when it was stopped or crashed.

The child writes it in faulthandler's format, which works even while a C call holds the GIL.
"""

import os
import re
import traceback
from collections.abc import Iterator
from typing import Any

from ...handlers.execution import OWN_FOLDER
from ...util.text import to_ascii
from .channel import READ_SIZE

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_HEADING = re.compile(r"^(\w.*?)(?: 0x\w+.*)? \(most recent call first\):$", re.MULTILINE)


def of_awaitable(awaitable: Any) -> bytes:
    """Dump a suspended async handler's frames, which faulthandler finds on no thread's stack."""
    lines = []
    while frame := getattr(awaitable, "cr_frame", None):
        code = frame.f_code
        lines.append(f'  File "{code.co_filename}", line {frame.f_lineno} in {code.co_name}\n')
        awaitable = awaitable.cr_await
    return to_ascii("".join(["\nAwaiting (most recent call first):\n", *reversed(lines)])).encode()


def read(pipe: int) -> str:
    """Read a child's stack dumps as ordinary tracebacks, without the worker's own frames."""
    try:
        dump = os.read(pipe, READ_SIZE).decode(errors="replace")
    except OSError:
        return ""
    preface, *parts = _HEADING.split(dump)
    stacks = [preface.strip()]
    for heading, body in zip(parts[::2], parts[1::2], strict=True):
        if frames := list(_users_frames(body)):
            lines = traceback.format_list(frames[::-1])
            title = "Traceback" if heading == "Current thread" else heading
            stacks.append(f"{title} (most recent call last):\n{''.join(lines)}")
    return "\n".join(filter(None, stacks))


def _users_frames(body: str) -> Iterator[traceback.FrameSummary]:
    for path, line, name in _FRAME.findall(body):
        if not path.startswith(to_ascii(OWN_FOLDER)):
            yield traceback.FrameSummary(path, int(line), name)
        elif name in ("execute", "_serve"):  # The remaining frames are the worker's.
            return
