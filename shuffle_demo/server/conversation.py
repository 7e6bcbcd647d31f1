"""One client, from its first byte to the close. It holds a socket, one data file and one buffer at most."""

import socket
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from shuffle_demo.formats.index import NoSuchPartition
from shuffle_demo.formats.writable import FormatError
from shuffle_demo.protocol.query import Query
from shuffle_demo.protocol.request import BadRequest, Request, RequestReader
from shuffle_demo.server import counters
from shuffle_demo.server.channel import LATER, READ, Channel, Result, Steps
from shuffle_demo.server.log import AccessLog
from shuffle_demo.server.responder import BUSY, SMALL_SEGMENT, Frame, Responder, Response, failure
from shuffle_demo.server.settings import Settings
from shuffle_demo.store.job import TRY_AGAIN
from shuffle_demo.store.spill import Spill

_TURN = 4 << 20  # bytes that one client is sent before the others get their turn
_LINGER_SECONDS = 2
_DRAIN_GRACE_SECONDS = 1


@dataclass(frozen=True)
class Services:
    """What a worker's conversations share."""

    settings: Settings
    responder: Responder
    disk_threads: Executor
    log: AccessLog
    row: memoryview


class Conversation:
    def __init__(self, channel: Channel, peer: str, services: Services) -> None:
        self.channel, self._peer, self._services = channel, peer, services
        self._settings = services.settings
        self._awaits_request = True
        self._more = 0 if self._settings.tls else int(socket.MSG_MORE)

    def serve(self, release: Callable[[], None]) -> Steps[None]:
        """Calls `release` once the client needs no more service, which can be before the socket closes."""
        channel, reader = self.channel, RequestReader()
        try:
            channel.deadline = time.monotonic() + self._settings.request_timeout
            yield from channel.handshake()
            kept = False
            while reader.queue or (yield from self._receive(reader, kept)):
                status, kept = yield from self._answer(reader.queue.popleft())
                if not kept:
                    break
            else:
                return
        finally:
            reader.close()
            release()
        if status != 200 or reader.queue or self._settings.tls or channel.receive():
            yield from self._linger()

    def turn_away(self, reason: str) -> Steps[None]:
        self.channel.deadline = time.monotonic() + _LINGER_SECONDS
        yield from self.channel.handshake()
        yield from self._send(failure(429, BUSY, reason=reason), time.monotonic())
        yield from self._linger()

    def drain(self) -> None:
        """A request that is on its way still gets its answer."""
        if self._awaits_request:
            self.channel.deadline = min(self.channel.deadline, time.monotonic() + _DRAIN_GRACE_SECONDS)

    def _receive(self, reader: RequestReader, kept: bool) -> Steps[bool]:
        channel = self.channel
        self._awaits_request = True
        if kept:
            channel.deadline = time.monotonic() + self._settings.keep_alive_timeout
            if self._services.responder.draining:
                self.drain()
            yield READ
        while (data := channel.receive()) != b"":
            if data is None:
                yield READ
                continue
            reader.feed(data)
            if reader.queue:
                return True
            if kept and not self._services.responder.draining:  # no longer idle, but slow
                channel.deadline, kept = time.monotonic() + self._settings.request_timeout, False
        return False

    def _answer(self, request: Request | BadRequest) -> Steps[tuple[int, bool]]:
        started = time.monotonic()
        self._awaits_request = False
        if isinstance(request, BadRequest):
            response = failure(*request)
        else:
            try:
                response = yield from self._from_disk(self._services.responder.respond, request)
            except TimeoutError:
                response = failure(429, BUSY, reason="a disk did not answer in time")
        whole = yield from self._send(response, started)
        return response.status, whole and response.keep_alive

    def _from_disk(self, action: Callable[..., Result], *arguments: Any) -> Steps[Result]:
        """Tries `action` here, and again in a thread if it would have to wait."""
        try:
            return action(*arguments, wait=False)
        except BlockingIOError:
            pass
        return (yield from self._in_thread(action, *arguments, wait=True))

    def _in_thread(self, action: Callable[..., Result], *arguments: Any, **options: Any) -> Steps[Result]:
        self._services.row[counters.DISK_WAITS] += 1
        self.channel.deadline = time.monotonic() + self._settings.send_timeout
        future = self._services.disk_threads.submit(action, *arguments, **options)
        try:
            yield future
            return future.result()
        finally:
            del future  # with its exception it would make a cycle, which would keep descriptors open

    def _send(self, response: Response, started: float) -> Steps[bool]:
        """False if the body was cut short, which is all that can be done once the head is out."""
        channel, services = self.channel, self._services
        channel.sent, cut = 0, "the server stopped"
        try:
            yield from channel.send(response.start, self._more if response.frames else 0)
            if response.frames:
                yield from self._send_frames(response)
            cut = ""
        except (OSError, FormatError, NoSuchPartition) as error:
            cut = str(error)
            if isinstance(error, TimeoutError):
                channel.discard_unsent()
                raise
        finally:
            seconds, reason = time.monotonic() - started, response.reason
            counters.count_response(services.row, response.status, channel.sent, seconds)
            if response.refusal:
                services.row[counters.BY_REASON[response.refusal]] += 1
            if cut:
                services.row[counters.CUT_SHORT] += 1
                reason = reason or f"cut short: {cut}"
            if reason or self._settings.access_log:
                services.log.add(self._peer, response.status, response.query, channel.sent, seconds, reason)
        return not cut

    def _send_frames(self, response: Response) -> Steps[None]:
        assert response.query
        spill, response.first_spill, response.start = response.first_spill, None, b""
        turn_ends = _TURN
        for frame in response.frames:
            spill = spill or (yield from self._reopen(response.query, frame))
            offset, _, size = frame.entry
            if size <= SMALL_SEGMENT:
                data = yield from self._from_disk(spill.read, offset, size)
                yield from self.channel.send(frame.header + data)
            else:
                yield from self.channel.send(frame.header, self._more)
                end, step = offset + size, self._settings.copy_size or _TURN
                for start in range(offset, end, step):
                    if self.channel.sent >= turn_ends:
                        turn_ends = self.channel.sent + _TURN
                        yield self.channel.writable()
                    yield from self._send_piece(spill, start, min(step, end - start), end)
            spill = None

    def _reopen(self, query: Query, frame: Frame) -> Steps[Spill]:
        """It is too late for a 429, so a shortage of descriptors is waited out."""
        give_up = time.monotonic() + self._settings.send_timeout
        while True:
            try:
                return (yield from self._from_disk(self._services.responder.reopen, query, frame))
            except OSError as error:
                if error.errno not in TRY_AGAIN or time.monotonic() > give_up:
                    raise
            self.channel.deadline = 0
            try:
                yield LATER
            except TimeoutError:
                continue

    def _send_piece(self, spill: Spill, offset: int, size: int, end: int) -> Steps[None]:
        load = spill.read if self._settings.copy_size else spill.prepare

        def load_and_read_ahead() -> bytes | bytearray | None:
            spill.read_ahead(offset + size, min(self._settings.read_ahead, end - offset - size))
            return load(offset, size, wait=True)

        try:
            data = load(offset, size, wait=False)
        except BlockingIOError:
            data = yield from self._in_thread(load_and_read_ahead)
        if data is None:
            yield from self.channel.send_file(spill.fd, offset, size)
        else:
            yield from self.channel.send(data)

    def _linger(self) -> Steps[None]:
        """Closing with bytes unread resets the connection, and the client could lose the response."""
        channel = self.channel
        channel.finish_sending()
        channel.deadline = time.monotonic() + _LINGER_SECONDS
        while channel.receive() != b"":
            yield READ
