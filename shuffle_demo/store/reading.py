"""Reads that raise BlockingIOError rather than wait for a disk, so that an event loop may try them."""

import errno
import os

from shuffle_demo.formats.writable import FormatError

# The kernel reads ahead by at least this much, so a gap between two probes costs one short wait at most.
_PROBE_STEP = 128 << 10


def read_at(fd: int, offset: int, size: int, *, wait: bool) -> bytes | bytearray:
    data = os.pread(fd, size, offset) if wait else _read_from_memory(fd, offset, size)
    if len(data) != size:
        raise FormatError("the file shrank while it was being read")
    return data


def _read_from_memory(fd: int, offset: int, size: int) -> bytearray:
    data = bytearray(size)
    try:
        if os.preadv(fd, (data,), offset, os.RWF_NOWAIT) == size:
            return data
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.ENOSYS, errno.EPERM):  # those mean "cannot tell"
            raise
    raise BlockingIOError


def is_in_memory(fd: int, offset: int, size: int) -> bool:
    """cachestat would be exact, but it is refused to a server that may only read the file."""
    try:
        for position in (*range(offset, offset + size, _PROBE_STEP), offset + size - 1):
            _read_from_memory(fd, position, 1)
    except BlockingIOError:
        return False
    return True


def bring_into_memory(fd: int, offset: int, size: int) -> None:
    """Waits for the disk, and copies nothing."""
    sink = os.open(os.devnull, os.O_WRONLY)
    try:
        while size and (count := os.sendfile(sink, fd, offset, size)):
            offset, size = offset + count, size - count
    finally:
        os.close(sink)
