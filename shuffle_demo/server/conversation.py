"""One client, from its first byte to the close. It holds a socket, one data file and one buffer at most."""

import ssl
import time
from collections.abc import Callable

from secureio import Refused
from shuffle_demo.formats.index import NoSuchPartition
from shuffle_demo.formats.writable import FormatError
from shuffle_demo.protocol.request import BadRequest, Request, RequestReader
from shuffle_demo.server import counters
from shuffle_demo.server.body import send_with_frames
from shuffle_demo.server.channel import READ, Channel, Steps
from shuffle_demo.server.responder import BUSY, Response, failure
from shuffle_demo.server.services import Services

_LINGER_SECONDS = 2
_DRAIN_GRACE_SECONDS = 1


class Conversation:
    def __init__(self, channel: Channel, peer: str, services: Services) -> None:
        self.channel, self._peer, self._services = channel, peer, services
        self._settings = services.settings
        self._awaits_request = True

    def serve(self, release: Callable[[], None]) -> Steps[None]:
        """Calls `release` once the client needs no more service, which can be before the socket closes."""
        channel, reader = self.channel, RequestReader()
        try:
            yield from self._begin()
            kept = False
            while reader.queue or (yield from self._receive(reader, kept)):
                status, kept = yield from self._answer(reader.queue.popleft())
                if not kept:
                    break
                if reader.queue:
                    yield channel.writable()  # the other clients get a turn between pipelined requests
            else:
                return
        finally:
            reader.close()
            release()
        if status != 200 or reader.queue or self._settings.tls or channel.receive():
            yield from self._linger()

    def turn_away(self, reason: str) -> Steps[None]:
        yield from self._begin()
        yield from self._send(failure(429, BUSY, reason=reason), time.monotonic())
        yield from self._linger()

    def drain(self) -> None:
        """A request that is on its way still gets its answer."""
        if self._awaits_request:
            self.channel.deadline = min(self.channel.deadline, time.monotonic() + _DRAIN_GRACE_SECONDS)

    def _begin(self) -> Steps[None]:
        started = time.monotonic()
        self.channel.deadline = started + self._settings.request_timeout
        try:
            yield from self.channel.handshake()
        except ssl.SSLError as error:
            if not isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError):  # a mere probe of the port
                seconds = time.monotonic() - started
                self._services.log.add(self._peer, None, None, 0, seconds, f"TLS handshake failed: {error}")
            raise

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
        services, started = self._services, time.monotonic()
        self._awaits_request = False
        if isinstance(request, BadRequest):
            response = failure(*request)
        else:
            try:
                response = yield from services.from_disk(self.channel, services.responder.respond, request)
            except TimeoutError:
                response = failure(429, BUSY, reason="a disk did not answer in time")
            except BlockingIOError as error:
                response = failure(429, BUSY, reason=str(error))
        whole = yield from self._send(response, started)
        return response.status, whole and response.keep_alive

    def _send(self, response: Response, started: float) -> Steps[bool]:
        """False if the body was cut short, which is all that can be done once the head is out."""
        channel, services = self.channel, self._services
        channel.sent, cut = 0, "the server stopped"
        try:
            if response.frames:
                yield from send_with_frames(channel, services, response)
            else:
                yield from channel.send(response.start)
            cut = ""
        except (OSError, FormatError, NoSuchPartition) as error:
            cut = str(error)
            if isinstance(error, Refused):
                response.refusal = error.reason
            if isinstance(error, TimeoutError):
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

    def _linger(self) -> Steps[None]:
        """Closing with bytes unread resets the connection, and the client could lose the response."""
        channel = self.channel
        channel.finish_sending()
        channel.deadline = time.monotonic() + _LINGER_SECONDS
        while channel.receive() != b"":
            yield READ
