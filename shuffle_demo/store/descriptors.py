"""The files that are open on one disk, and their closing, which can wait for that disk."""

import os
from collections import deque
from contextlib import suppress
from functools import partial

from shuffle_demo.store.threads import Threads

_MAX_RUN = 32  # closed in one call, which must end within the disk's timeout even if all were deleted


class Descriptors:
    """At most `limit` are open at a time. A file is kept for later only while no more than `kept` are."""

    def __init__(self, threads: Threads, limit: int, kept: int) -> None:
        self._threads, self.limit, self.kept = threads, limit, kept
        self.open: set[int] = set()
        self._unwanted: deque[int] = deque()
        self._sweep_is_due = False

    def close(self, fd: int) -> None:
        """Closes `fd` in this thread."""
        self.open.discard(fd)
        os.close(fd)

    def close_later(self, fd: int) -> None:
        """Has the disk's threads close `fd`. The cache lets go of thousands at once, so they go in runs."""
        self._unwanted.append(fd)
        if not self._sweep_is_due:
            self._sweep_is_due = True
            self._threads.post(self._sweep)

    def _sweep(self) -> None:
        self._sweep_is_due = False  # first, so that whatever comes too late for this sweep asks for another
        fds = []
        with suppress(IndexError):
            while True:
                fds.append(self._unwanted.popleft())
        fds.sort()
        start = 0
        for end, last in enumerate(fds, 1):
            if end == len(fds) or fds[end] != last + 1 or end - start == _MAX_RUN:
                self._threads.post(partial(self._close_run, range(fds[start], last + 1)))
                start = end

    def _close_run(self, run: range) -> None:
        self.open.difference_update(run)
        os.closerange(run.start, run.stop)
