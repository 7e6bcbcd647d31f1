"""Threads that wait for disks. A task that is given up is forgotten at once, with all that it holds.

ThreadPoolExecutor keeps such a task until a thread reaches it, which behind a disk that hangs is never.
"""

import errno
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NoReturn, TypeVar

_Result = TypeVar("_Result")
_Task = Callable[[], Any]


class DiskThreads:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._waiting: OrderedDict[Future[Any], _Task] = OrderedDict()
        self._changed = threading.Condition()
        self._threads = self._idle = 0

    def submit(self, task: Callable[[], _Result]) -> Future[_Result]:
        """Raises BlockingIOError if there is no thread, and the system allows none."""
        future: Future[_Result] = Future()
        with self._changed:
            if len(self._waiting) >= self._idle and self._threads < self._limit:
                self._add_thread()
            self._waiting[future] = task
            self._changed.notify()
        future.add_done_callback(self._forget)
        return future

    def _add_thread(self) -> None:
        try:
            threading.Thread(target=self._work, daemon=True).start()
            self._threads += 1
        except RuntimeError:
            if not self._threads:
                raise BlockingIOError(errno.EAGAIN, "no thread can be started") from None

    def _forget(self, future: Future[Any]) -> None:
        if future.cancelled():
            with self._changed:
                self._waiting.pop(future, None)

    def _work(self) -> NoReturn:
        while True:
            _run(*self._next())

    def _next(self) -> tuple[Future[Any], _Task]:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._waiting)
            self._idle -= 1
            return self._waiting.popitem(last=False)


def _run(future: Future[Any], task: _Task) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(task())
        except Exception as error:
            future.set_exception(error)
            del future  # the error's traceback holds this frame, and a cycle would keep descriptors open
