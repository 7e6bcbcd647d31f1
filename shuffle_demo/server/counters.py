"""Counters in memory that all processes share. Each row has one writer, and outlives a worker that dies."""

import mmap
import time
from bisect import bisect_left
from itertools import count

from secureio import Reason

STATUSES = (200, 400, 401, 403, 404, 405, 429, 500)
LATENCY_BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0)

_column = count().__next__
HEARTBEAT_MS = _column()
CONNECTIONS = _column()
ACCEPTED = _column()
SENT_BYTES = _column()
CUT_SHORT = _column()
DISK_WAITS = _column()
LOST_LOG_LINES = _column()
RESTARTS = _column()
LATENCY_MICROSECONDS = _column()
BY_STATUS = {status: _column() for status in STATUSES}
BY_REASON = {reason: _column() for reason in Reason}
BY_LATENCY = tuple(_column() for _ in range(len(LATENCY_BOUNDS) + 1))
_WIDTH = _column()

_MAX_SILENCE_MS = 5000


class Counters:
    def __init__(self, workers: int) -> None:
        self._cells = memoryview(mmap.mmap(-1, 8 * _WIDTH * workers)).cast("q")
        self.rows = [self._cells[start : start + _WIDTH] for start in range(0, len(self._cells), _WIDTH)]

    def total(self, column: int) -> int:
        return sum(self._cells[column::_WIDTH])

    def live_workers(self) -> int:
        now = time.monotonic() * 1000
        return sum(row[HEARTBEAT_MS] > 0 and now - row[HEARTBEAT_MS] < _MAX_SILENCE_MS for row in self.rows)


def count_response(row: memoryview, status: int, sent: int, seconds: float) -> None:
    row[BY_STATUS[status]] += 1
    row[SENT_BYTES] += sent
    row[LATENCY_MICROSECONDS] += int(seconds * 1e6)
    row[BY_LATENCY[bisect_left(LATENCY_BOUNDS, seconds)]] += 1
