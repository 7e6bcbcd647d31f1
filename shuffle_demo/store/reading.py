"""Reads that raise BlockingIOError rather than wait for a disk, so that an event loop may try them."""

import ctypes
import errno
import os

from shuffle_demo.formats.writable import FormatError

# The kernel reads ahead by at least this much, so a gap between two probes costs one short wait at most.
_PROBE_STEP = 128 << 10
_RWF_NOWAIT = 8

if hasattr(os, "RWF_NOWAIT"):

    def _read_no_wait(fd: int, data: bytearray, offset: int) -> int:
        return os.preadv(fd, (data,), offset, _RWF_NOWAIT)

else:  # a portable build of Python, made against a C library that had no preadv2
    _libc = ctypes.CDLL(None, use_errno=True)

    def _read_no_wait(fd: int, data: bytearray, offset: int) -> int:
        if not hasattr(_libc, "preadv64v2"):
            raise BlockingIOError
        vector = (ctypes.c_size_t * 2)(ctypes.addressof(ctypes.c_char.from_buffer(data)), len(data))
        count: int = _libc.preadv64v2(fd, vector, 1, ctypes.c_int64(offset), _RWF_NOWAIT)
        if count < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return count


def read_at(fd: int, offset: int, size: int, *, wait: bool) -> bytes | bytearray:
    data = os.pread(fd, size, offset) if wait else _read_from_memory(fd, offset, size)
    if len(data) != size:
        raise FormatError("the file shrank while it was being read")
    return data


def _read_from_memory(fd: int, offset: int, size: int) -> bytearray:
    data = bytearray(size)
    try:
        if not size or _read_no_wait(fd, data, offset) == size:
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
