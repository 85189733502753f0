"""Named points at which tests and the chaos drill inject a delay, an error or a freeze.

Append a function to a hook to have it called there. In production every hook is empty.
"""

from collections.abc import Callable


class Hook(list[Callable[..., object]]):
    def __call__(self, *arguments: object) -> None:
        for function in self:
            function(*arguments)


# (firings) Due schedules have been read, and the transaction that fires them is about to begin.
before_swap = Hook()
# () A worker is about to claim jobs.
before_claim = Hook()
# (claims) The claim has committed.
after_claim = Hook()
# (claim) A job's own process is about to save a step.
before_save = Hook()
# (reports) The transaction that records these reports is about to begin.
before_finish = Hook()
# (verdicts) That transaction has written everything, and still holds its locks.
before_finish_commits = Hook()
