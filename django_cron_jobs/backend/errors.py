"""The exception classes of failed tasks, and a stored failure as Django's TaskError."""

import inspect
import sys

from django.tasks.base import TaskError

from ..exceptions import PermanentError


class Timeout(TimeoutError):
    """The task ran past its timeout, and was killed."""


class Crash(Exception):
    """The task's process died."""


class WorkerLost(Exception):
    """The task's worker stopped sending heartbeats."""


class Interrupted(Exception):
    """The task's worker shut down before the task had finished."""


class Cancelled(Exception):
    """The task was cancelled, or its schedule skipped it."""


class UnknownJob(Exception):
    """No worker had imported the task."""


class UnstorableResult(PermanentError, TypeError):
    """The task returned something that is not JSON. Its work is done, so it is not retried."""


# The `error_type` values that the worker stores when the task itself raised nothing.
WORKER_CAUSES = {
    cause.__name__ for cause in (Timeout, Crash, WorkerLost, Interrupted, Cancelled, UnknownJob)
}


class StoredError(TaskError):
    @classmethod
    def of(cls, error_type: str, traceback: str) -> TaskError:
        if "." not in error_type:
            error_type = f"{__name__ if error_type in WORKER_CAUSES else 'builtins'}.{error_type}"
        return cls(exception_class_path=error_type, traceback=traceback)

    @property
    def exception_class(self) -> type[BaseException]:
        """The exception's class if this process has imported it, and otherwise Exception.

        Django would import the path, which is untrusted text from the database. Django would also
        fail to find a nested class, such as a model's DoesNotExist.
        """
        module, names = self.exception_class_path, list[str]()
        while module and module not in sys.modules:
            module, _, name = module.rpartition(".")
            names.insert(0, name)
        found: object = sys.modules.get(module)
        for name in names:
            found = inspect.getattr_static(found, name, None)
        return found if isinstance(found, type) and issubclass(found, BaseException) else Exception
