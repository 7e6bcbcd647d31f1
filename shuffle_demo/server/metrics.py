"""/metrics and /health, from a process of their own, so that a scrape never delays a reducer."""

import json
import select
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from itertools import accumulate
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import CollectorRegistry

from shuffle_demo.server import counters
from shuffle_demo.store.directory import open_configured

_THREADS = 8
_CLIENT_TIMEOUT_SECONDS = 5
_DISK_TIMEOUT_SECONDS = 1

_PLAIN_COUNTERS = (
    ("shuffle_sent_bytes", "Bytes of responses, heads included", counters.SENT_BYTES),
    ("shuffle_accepted_connections", "Connections accepted", counters.ACCEPTED),
    ("shuffle_responses_cut_short", "Responses that ended before their last byte", counters.CUT_SHORT),
    ("shuffle_disk_waits", "Steps handed to a thread because they might wait", counters.DISK_WAITS),
    ("shuffle_lost_log_lines", "Log lines dropped because nothing read them", counters.LOST_LOG_LINES),
    ("shuffle_worker_restarts", "Workers that died and were replaced", counters.RESTARTS),
)


class _Status:
    def __init__(self, table: counters.Counters, disks: Sequence[str]) -> None:
        self._table, self._disks = table, [_Disk(path) for path in disks]

    def collect(self) -> Iterator[Metric]:
        total = self._table.total
        requests = CounterMetricFamily("shuffle_requests", "Responses by HTTP status", labels=["status"])
        for status, column in counters.BY_STATUS.items():
            requests.add_metric([str(status)], total(column))
        yield requests
        refusals = CounterMetricFamily("shuffle_refusals", "Files that the guard refused", labels=["reason"])
        for reason, column in counters.BY_REASON.items():
            refusals.add_metric([reason.name], total(column))
        yield refusals
        for name, meaning, column in _PLAIN_COUNTERS:
            yield CounterMetricFamily(name, meaning, value=total(column))
        yield GaugeMetricFamily(
            "shuffle_connections", "Connections being served", total(counters.CONNECTIONS)
        )
        yield GaugeMetricFamily("shuffle_workers", "Workers that are serving", self._table.live_workers())
        bounds = [*map(str, counters.LATENCY_BOUNDS), "+Inf"]
        yield HistogramMetricFamily(
            "shuffle_request_duration_seconds",
            "From a whole request to the last byte handed to the kernel",
            buckets=list(zip(bounds, accumulate(map(total, counters.BY_LATENCY)), strict=True)),
            sum_value=total(counters.LATENCY_MICROSECONDS) / 1e6,
        )

    def health(self) -> dict[str, Any]:
        workers, disks = self._table.live_workers(), sum(map(_Disk.is_usable, self._disks))
        return {"status": "ok" if workers and disks else "failing", "workers": workers, "local_dirs": disks}


class _Disk:
    """One look at a time, so that a disk that hangs holds one thread and not all."""

    def __init__(self, path: str) -> None:
        self._path, self._looking = path, threading.Lock()

    def is_usable(self) -> bool:
        if not self._looking.acquire(timeout=_DISK_TIMEOUT_SECONDS):
            return False
        try:
            open_configured(self._path).close()
        except OSError:
            return False
        finally:
            self._looking.release()
        return True


def serve_metrics(
    listener: socket.socket, table: counters.Counters, disks: Sequence[str], lifeline: int
) -> None:
    status = _Status(table, disks)
    registry = CollectorRegistry()
    registry.register(status)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                encode, content_type = choose_encoder(self.headers.get("Accept", ""))
                self._reply(200, content_type, encode(registry))
            elif path == "/health":
                health = status.health()
                code = 200 if health["status"] == "ok" else 503
                self._reply(code, "application/json", json.dumps(health).encode() + b"\n")
            else:
                self._reply(404, "text/plain", b"try /metrics or /health\n")

        def _reply(self, code: int, content_type: str, body: bytes) -> None:
            self.send_response(code)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """Scrapes would drown the access log."""

    deadlines: dict[socket.socket, float] = {}  # a socket's own timeout would start again with each byte
    closing_sockets = threading.Lock()

    def answer_forever() -> None:
        while True:
            with suppress(OSError, ValueError):  # the client's doing
                connection, address = listener.accept()
                deadlines[connection] = time.monotonic() + _CLIENT_TIMEOUT_SECONDS
                try:
                    Handler(connection, address, None)  # type: ignore[arg-type]
                finally:
                    with closing_sockets, connection:
                        del deadlines[connection]

    for _ in range(_THREADS):
        threading.Thread(target=answer_forever, daemon=True).start()
    supervisor = select.poll()
    supervisor.register(lifeline)
    while not supervisor.poll(1000):
        with closing_sockets:
            for connection, deadline in deadlines.copy().items():
                if deadline < time.monotonic():
                    with suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)
