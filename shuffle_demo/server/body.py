"""Sends the frames that did not fit a response's first write, holding one data file at a time."""

import socket
import time
from contextlib import suppress

from shuffle_demo.protocol.query import Query
from shuffle_demo.server.channel import LATER, Channel, Steps
from shuffle_demo.server.responder import SMALL_SEGMENT, Frame, Response
from shuffle_demo.server.services import Services
from shuffle_demo.server.settings import Settings
from shuffle_demo.store.data_file import DataFile
from shuffle_demo.store.job import TRY_AGAIN

_TURN = 4 << 20  # bytes that one client is sent before the others get their turn
_MORE = int(socket.MSG_MORE)


def send_with_frames(channel: Channel, services: Services, response: Response) -> Steps[None]:
    assert response.query
    yield from channel.send(response.start, _header_flags(services.settings, response.frames[0]))
    file, response.first_file, response.start = response.first_file, None, b""
    turn_ends = _TURN
    for frame in response.frames:
        if file is None:
            if channel.sent >= turn_ends:
                turn_ends = channel.sent + _TURN
                yield channel.writable()
            file = yield from _reopen(channel, services, response.query, frame)
        offset, _, size = frame.entry
        if size <= SMALL_SEGMENT:
            data = yield from services.from_disk(channel, file.read, offset, size)
            yield from channel.send(frame.header + data)
        else:
            if frame.header:
                yield from channel.send(frame.header, _header_flags(services.settings, frame))
            yield from _send_large(channel, services, file, offset, offset + size)
        file = None


def _header_flags(settings: Settings, frame: Frame) -> int:
    """A header shares a packet with its segment, unless that is so large that the saving is nothing."""
    _, _, size = frame.entry
    return _MORE if 0 < size <= _TURN and not settings.tls else 0


def _send_large(channel: Channel, services: Services, file: DataFile, offset: int, end: int) -> Steps[None]:
    settings = services.settings
    while offset < end:
        size = count = min(settings.copy_size or _TURN, end - offset)
        if data := (yield from services.from_disk(channel, _load, settings, file, offset, size, end)):
            yield from channel.send(data)
        else:
            count = channel.send_file(file.fd, offset, size)
        offset += count
        turn_is_over = channel.sent % _TURN < count
        if count < size or (turn_is_over and offset < end):
            yield channel.writable()


def _reopen(channel: Channel, services: Services, query: Query, frame: Frame) -> Steps[DataFile]:
    """It is too late for a 429, so a shortage of descriptors is waited out."""
    give_up = time.monotonic() + services.settings.send_timeout
    while True:
        try:
            return (yield from services.from_disk(channel, services.responder.reopen, query, frame))
        except OSError as error:
            if error.errno not in TRY_AGAIN or time.monotonic() > give_up:
                raise
        channel.deadline = 0
        with suppress(TimeoutError):
            yield LATER


def _load(
    settings: Settings, file: DataFile, offset: int, size: int, end: int, *, wait: bool
) -> bytes | bytearray:
    """The bytes to copy; or none, and sendfile will find them in memory."""
    data: bytes | bytearray = b""
    if settings.copy_size:
        data = file.read(offset, size, wait=wait)
    else:
        file.prepare(offset, size, end, wait=wait)
    if wait:
        file.read_ahead(offset + size, min(settings.read_ahead, end - offset - size))
    return data
