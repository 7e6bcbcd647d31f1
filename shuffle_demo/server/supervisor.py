"""Starts the workers, replaces any that die, and passes SIGTERM on. It has no threads, so it can fork."""

import gc
import logging
import os
import signal
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from shuffle_demo.server import counters
from shuffle_demo.server.log import has_room
from shuffle_demo.server.worker import Shared, Worker

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
_SIGNALS = {signal.SIGCHLD, *_STOP_SIGNALS}
_RESTART_PAUSE_SECONDS = 0.2  # a child that cannot start must not make this spin
_EXIT_SECONDS = 3  # for a worker to write its log, once its transfers are over

log = logging.getLogger("shuffle_demo")


class Supervisor:
    def __init__(self, shared: Shared, metrics_listener: socket.socket | None) -> None:
        self._shared, self._metrics_listener = shared, metrics_listener
        self._lifeline, self._own_end = os.pipe()
        self._children: dict[int, int | None] = {}  # pid: the worker's number, or None for metrics

    def run(self, on_ready: Callable[[], None]) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if inherited as ignored, no death would be told
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        log.addFilter(has_room)
        gc.freeze()  # or collections would unshare the pages of all that is imported
        try:
            if self._metrics_listener:
                self._start(None)
            for number in range(len(self._shared.counters.rows)):
                self._start(number)
            if self._await_workers():
                on_ready()
                self._supervise()
        finally:
            self._stop()

    def _await_workers(self) -> bool:
        while self._shared.counters.live_workers() < len(self._shared.counters.rows):
            if self._told_to_stop(0.005):
                return False
            if self._reap():
                raise ChildProcessError("a process of the server ended as it started")
        return True

    def _supervise(self) -> None:
        missing: list[int | None] = []
        while not self._told_to_stop(_RESTART_PAUSE_SECONDS if missing else 3600):
            try:
                while missing:
                    self._start(missing[-1])
                    missing.pop()
            except OSError as error:
                log.warning("cannot start a process yet: %s", error)
            for number, ending in self._reap():
                missing.append(number)
                log.warning("%s %s; starting another", "metrics" if number is None else "a worker", ending)
                if number is not None:
                    row = self._shared.counters.rows[number]
                    row[counters.CONNECTIONS] = row[counters.HEARTBEAT_MS] = 0
                    row[counters.RESTARTS] += 1

    def _stop(self) -> None:
        """A second signal ends the wait."""
        self._shared.listener.close()
        for pid, number in self._children.items():
            if number is not None:
                os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + self._shared.settings.drain_timeout + _EXIT_SECONDS
        while set(self._children.values()) - {None} and (left := deadline - time.monotonic()) > 0:
            if self._told_to_stop(left):
                break
            self._reap()
        for pid in self._children:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)

    def _told_to_stop(self, seconds: float) -> bool:
        received = signal.sigtimedwait(_SIGNALS, seconds)
        return received is not None and received.si_signo in _STOP_SIGNALS

    def _reap(self) -> list[tuple[int | None, str]]:
        ended = []
        for pid in list(self._children):
            done, status = os.waitpid(pid, os.WNOHANG)
            if done:
                code = os.waitstatus_to_exitcode(status)
                ending = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
                ended.append((self._children.pop(pid), f"(pid {pid}) {ending}"))
        return ended

    def _start(self, number: int | None) -> None:
        pid = os.fork()
        if pid == 0:
            os.close(self._own_end)
            _exit_after(self._serve_metrics if number is None else partial(self._work, number))
        self._children[pid] = number

    def _work(self, number: int) -> None:
        if self._metrics_listener:
            self._metrics_listener.close()
        Worker(self._shared, number).run(self._lifeline)

    def _serve_metrics(self) -> None:
        from shuffle_demo.server.metrics import serve_metrics  # only this process pays for the import

        assert self._metrics_listener
        self._shared.listener.close()
        serve_metrics(self._metrics_listener, self._shared.counters, self._shared.local_dirs, self._lifeline)


def _exit_after(task: Callable[[], None]) -> NoReturn:
    status = 1
    try:
        task()
        status = 0
    except Exception:
        log.exception("a process of the server failed")
    finally:
        os._exit(status)
