"""One worker: accepts connections, keeps them within its descriptors, times them out, and drains."""

import os
import resource
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import uvloop

from secureio import SecureIO
from shuffle_demo.server import counters
from shuffle_demo.server.channel import Channel
from shuffle_demo.server.conversation import Conversation
from shuffle_demo.server.disk_threads import DiskThreads
from shuffle_demo.server.log import AccessLog
from shuffle_demo.server.responder import Responder
from shuffle_demo.server.services import Services
from shuffle_demo.server.settings import Settings
from shuffle_demo.store.cache import JobCache, watch
from shuffle_demo.store.directory import HeldDirectory
from shuffle_demo.store.job import TRY_AGAIN
from shuffle_demo.store.registry import Registry

_TICK_SECONDS = 0.1
_ACCEPTS_A_TURN = 16
_OWN_DESCRIPTORS = 20  # the standard streams, the listener and the event loop's


@dataclass(frozen=True)
class Shared:
    """What the supervisor makes once, for every worker."""

    settings: Settings
    gate: SecureIO
    registry: Registry
    local_dirs: Sequence[str]  # only workers hold them open, and let go of a disk that is gone
    listener: socket.socket
    counters: counters.Counters


class Shares(NamedTuple):
    """How a worker divides its descriptors, so that a client who was let in finds one for its file."""

    cache: int
    served: int
    sockets: int  # those served, and those being turned away or closed


def share_out(descriptors: int) -> Shares:
    eighth = max(1, descriptors // 8)
    cache, disk_threads, unserved = min(eighth, 256), min(eighth, 128), min(eighth, 1024)
    served = max(1, (descriptors - cache - disk_threads - unserved) // 2)
    return Shares(cache, served, served + unserved)


class Worker:
    def __init__(self, shared: Shared, number: int) -> None:
        self._shared, self._settings, self._listener = shared, shared.settings, shared.listener
        self._row = shared.counters.rows[number]
        self._loop = uvloop.new_event_loop()
        self._disks = [HeldDirectory(path) for path in shared.local_dirs]
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._shares = share_out(limit - _OWN_DESCRIPTORS - 2 * len(self._disks))
        self._jobs = JobCache(
            shared.registry,
            self._disks,
            shared.gate,
            algorithm=self._settings.algorithm,
            labelled=self._settings.labelled,
            descriptors=self._shares.cache,
            index_bytes=self._settings.index_cache_bytes,
        )
        self._log = AccessLog()
        self._responder = Responder(self._jobs, self._settings, self._listener.getsockname()[1])
        disk_threads = DiskThreads(self._settings.disk_threads)
        self._services = Services(self._settings, self._responder, disk_threads, self._log, self._row)
        self._conversations: set[Conversation] = set()
        self._spare: int | None = None  # given up to tell one more client 429 when descriptors run out
        self._accepting = False
        self._stop_at: float | None = None

    def run(self, lifeline: int) -> None:
        """Serves until SIGTERM, or until the supervisor's end of `lifeline` closes."""
        for directory in (self._shared.registry, *self._disks):
            with suppress(OSError):  # its watcher reports it
                directory.refresh()
            threading.Thread(target=watch, args=(directory,), daemon=True).start()
        self._loop.add_reader(lifeline, self._loop.stop)
        self._loop.add_signal_handler(signal.SIGTERM, self._drain)
        self._loop.call_soon(signal.pthread_sigmask, signal.SIG_UNBLOCK, {signal.SIGTERM})
        self._loop.call_soon(self._tick)
        self._loop.run_forever()
        for conversation in list(self._conversations):
            conversation.channel.close()
        self._log.close()

    def _tick(self) -> None:
        self._loop.call_later(_TICK_SECONDS, self._tick)
        now = time.monotonic()
        self._jobs.expire(now)
        for late in [each.channel for each in self._conversations if each.channel.deadline <= now]:
            late.time_out()
        self._log.flush()
        self._row[counters.LOST_LOG_LINES] += self._log.lost_lines
        self._log.lost_lines = 0
        if self._stop_at is None:
            self._start_accepting()
            self._row[counters.HEARTBEAT_MS] = int(now * 1000)
        elif now >= self._stop_at or not self._conversations:
            self._loop.stop()

    def _drain(self) -> None:
        if self._stop_at is not None:
            return
        self._accept(self._settings.backlog)  # those who are already connected would be reset
        self._stop_at = time.monotonic() + self._settings.drain_timeout
        self._row[counters.HEARTBEAT_MS] = 0
        self._responder.draining = True
        self._stop_accepting()
        self._listener.close()
        for conversation in self._conversations:
            conversation.drain()

    def _start_accepting(self) -> None:
        if self._spare is None:
            with suppress(OSError):
                self._spare = os.open(os.devnull, os.O_RDONLY)
        if not self._accepting and self._stop_at is None:
            self._accepting = True
            self._loop.add_reader(self._listener.fileno(), self._accept)

    def _stop_accepting(self) -> None:
        """Clients wait in the listen queue until the next close or tick."""
        self._accepting = False
        self._loop.remove_reader(self._listener.fileno())

    def _accept(self, at_most: int = _ACCEPTS_A_TURN) -> None:
        for _ in range(at_most):
            if len(self._conversations) >= self._shares.sockets:
                return self._stop_accepting()
            try:
                connection, address = self._listener.accept()
            except BlockingIOError:
                return None
            except OSError as error:
                if error.errno in TRY_AGAIN:
                    return self._accept_with_spare()
            else:
                self._begin(connection, address[0], self._admit)
        return None

    def _accept_with_spare(self) -> None:
        self._jobs.clear()
        self._stop_accepting()
        if self._spare is not None:
            os.close(self._spare)
            self._spare = None
            with suppress(OSError):
                connection, address = self._listener.accept()
                self._begin(connection, address[0], lambda: "out of descriptors")

    def _admit(self) -> str:
        """Takes a place for a connection, or says why there is none."""
        self._row[counters.CONNECTIONS] += 1  # first, so that two workers cannot both take the last place
        limit = self._settings.max_connections
        if self._row[counters.CONNECTIONS] > self._shares.served:
            reason = f"the descriptor limit allows a worker {self._shares.served} connections"
        elif limit and self._shared.counters.total(counters.CONNECTIONS) > limit:
            reason = f"mapreduce.shuffle.max.connections is {limit}"
        else:
            return ""
        self._release()
        return reason

    def _release(self) -> None:
        self._row[counters.CONNECTIONS] -= 1

    def _begin(self, connection: socket.socket, peer: str, admit: Callable[[], str]) -> None:
        self._row[counters.ACCEPTED] += 1
        try:
            connection.setblocking(False)
            if tls := self._settings.tls:
                connection = tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        except OSError:  # the client has already gone
            return connection.close()
        channel = Channel(self._loop, connection, self._settings.send_timeout)
        conversation = Conversation(channel, peer, self._services)
        self._conversations.add(conversation)
        objection = admit()
        steps = conversation.turn_away(objection) if objection else conversation.serve(self._release)
        return channel.run(steps, lambda: self._end(conversation))

    def _end(self, conversation: Conversation) -> None:
        self._conversations.remove(conversation)
        self._start_accepting()
