"""A non-blocking socket driven by a generator, so that a conversation reads from top to bottom.

The generator yields what it waits for. No other thread touches the socket, so closing is always safe.
Transports are not used because they offer no sendfile on uvloop, and hide a failed accept.
"""

import logging
import os
import socket
import ssl
import struct
import time
from asyncio import AbstractEventLoop
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from enum import Enum
from typing import Any, TypeVar

from shuffle_demo.formats.writable import FormatError

_RECEIVE_SIZE = 32 << 10  # more than a TLS record, so that OpenSSL holds nothing back
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)

log = logging.getLogger("shuffle_demo")


class Ready(Enum):
    READ = "read"
    WRITE = "write"
    LATER = "the deadline"


READ, WRITE, LATER = Ready.READ, Ready.WRITE, Ready.LATER
Result = TypeVar("Result")
Wait = Ready | Future[Any]
Steps = Generator[Wait, None, Result]


class Channel:
    """Once `deadline` has passed, `time_out` raises TimeoutError where the generator waits."""

    def __init__(self, loop: AbstractEventLoop, connection: socket.socket, send_timeout: float) -> None:
        self._loop, self._socket, self._fd = loop, connection, connection.fileno()
        self._send_timeout = send_timeout
        self._waiting_for: Wait = LATER
        self._steps: Steps[None] | None = None
        self.deadline = 0.0
        self.sent = 0

    def run(self, steps: Steps[None], on_close: Callable[[], None]) -> None:
        self._steps, self._on_close = steps, on_close
        self._resume()

    def time_out(self) -> None:
        if self._waiting_for is WRITE:  # or the kernel would keep megabytes for a client that does not read
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self._resume(TimeoutError("timed out"))

    def _resume(self, error: Exception | None = None) -> None:
        if self._steps is None:
            return
        try:
            wanted = self._steps.throw(error) if error else next(self._steps)
            if wanted is not self._waiting_for:
                self._wait_for(wanted)
        except (StopIteration, OSError):  # clients vanish all the time
            self.close()
        except Exception:
            log.exception("a connection failed")
            self.close()
        finally:
            error = None  # its traceback refers to this frame

    def _wait_for(self, wanted: Wait) -> None:
        if self._waiting_for is READ:
            self._loop.remove_reader(self._fd)
        elif self._waiting_for is WRITE:
            self._loop.remove_writer(self._fd)
        elif isinstance(self._waiting_for, Future):
            self._waiting_for.cancel()
        self._waiting_for = wanted
        if wanted is READ:
            self._loop.add_reader(self._fd, self._resume)
        elif wanted is WRITE:
            self._loop.add_writer(self._fd, self._resume)
        elif isinstance(wanted, Future):
            wanted.add_done_callback(lambda done: self._loop.call_soon_threadsafe(self._finished, done))

    def _finished(self, future: Future[Any]) -> None:
        if future is self._waiting_for:
            self._resume()

    def close(self) -> None:
        steps, self._steps = self._steps, None
        if steps:
            self._wait_for(LATER)
            steps.close()
            self._socket.close()
            self._on_close()
            del self._on_close

    def handshake(self) -> Steps[None]:
        while isinstance(self._socket, ssl.SSLSocket):
            try:
                return self._socket.do_handshake()
            except ssl.SSLWantReadError:
                yield READ
            except ssl.SSLWantWriteError:
                yield WRITE

    def receive(self) -> bytes | None:
        """None if nothing has arrived, and empty once the client has closed."""
        try:
            return self._socket.recv(_RECEIVE_SIZE)
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return None

    def send(self, data: bytes | bytearray | memoryview, flags: int = 0) -> Steps[None]:
        while True:
            try:
                count = self._socket.send(data, flags)
            except (BlockingIOError, ssl.SSLWantWriteError):
                yield self.writable()
                continue
            self.sent += count
            if count == len(data):
                return
            data = memoryview(data)[count:]

    def send_file(self, fd: int, offset: int, size: int) -> int:
        """Sends what the socket has room for."""
        try:
            count = os.sendfile(self._fd, fd, offset, size)
        except BlockingIOError:
            return 0
        if not count:
            raise FormatError("the file shrank while it was being sent")
        self.sent += count
        return count

    def writable(self) -> Wait:
        self.deadline = time.monotonic() + self._send_timeout
        return WRITE

    def finish_sending(self) -> None:
        if isinstance(self._socket, ssl.SSLSocket):
            with suppress(OSError):  # sends close_notify, and does not wait for the client's
                self._socket.unwrap()
        self._socket.shutdown(socket.SHUT_WR)
