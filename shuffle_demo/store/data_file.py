"""A map's file.out: a checked descriptor, which closes when its last user lets go."""

import os
from time import monotonic

from shuffle_demo.store.reading import bring_into_memory, is_in_memory, read_at

# Bytes seen in memory are taken to stay there this long. Asking costs, and some file systems cannot be asked.
_STAY_SECONDS = 1


class DataFile:
    __slots__ = ("_changed", "_opened", "_prepared", "_read", "fd", "size")

    def __init__(self, fd: int, status: os.stat_result) -> None:
        self.fd = fd
        self.size = status.st_size
        self._changed = status.st_ctime_ns
        self._opened = monotonic()
        self._read: set[int] = set()  # offsets
        self._prepared: dict[int, tuple[int, int, float]] = {}  # by a segment's end: from, to, and when

    def __del__(self) -> None:
        os.close(self.fd)

    def is_unchanged(self) -> bool:
        """A write, chown, chmod, link, rename or unlink each move the change time."""
        status = os.fstat(self.fd)
        return status.st_ctime_ns == self._changed and status.st_size == self.size

    def read(self, offset: int, size: int, *, wait: bool) -> bytes | bytearray:
        if monotonic() > self._opened + _STAY_SECONDS:
            return read_at(self.fd, offset, size, wait=wait)
        data = read_at(self.fd, offset, size, wait=wait or offset in self._read)
        if size:
            self._read.add(offset)
        return data

    def prepare(self, offset: int, size: int, segment_end: int, *, wait: bool) -> None:
        """Makes sure that sendfile will not wait for the disk, as it does even on a non-blocking socket."""
        now = monotonic()
        low, high, since = self._prepared.get(segment_end, (offset, offset, now))
        if not low <= offset <= high or now > since + _STAY_SECONDS:
            low, high, since = offset, offset, now
        if (unknown := offset + size - high) <= 0:
            return
        if wait:
            bring_into_memory(self.fd, high, unknown)
        elif not is_in_memory(self.fd, high, unknown):
            raise BlockingIOError
        self._prepared[segment_end] = low, offset + size, since

    def read_ahead(self, offset: int, size: int) -> None:
        if size > 0:
            os.posix_fadvise(self.fd, offset, size, os.POSIX_FADV_WILLNEED)
