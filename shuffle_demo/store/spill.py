"""One map's output: a checked index, and a checked descriptor that closes when its last user lets go."""

import os

from shuffle_demo.store.reading import bring_into_memory, is_in_memory, read_at


class Spill:
    __slots__ = ("_changed", "_in_memory", "fd", "index", "size")

    def __init__(self, index: bytes | bytearray, fd: int, status: os.stat_result) -> None:
        self.fd = fd
        self.index = index
        self.size = status.st_size
        self._changed = status.st_ctime_ns
        # Ranges seen in memory during this object's short life. Some file systems cannot be asked.
        self._in_memory: set[tuple[int, int]] = set()

    def __del__(self) -> None:
        os.close(self.fd)

    def is_unchanged(self) -> bool:
        """A write, chown, chmod, link, rename or unlink each move the change time."""
        status = os.fstat(self.fd)
        return status.st_ctime_ns == self._changed and status.st_size == self.size

    def read(self, offset: int, size: int, *, wait: bool) -> bytes | bytearray:
        span = offset, size
        data = read_at(self.fd, offset, size, wait=wait or span in self._in_memory)
        self._in_memory.add(span)
        return data

    def prepare(self, offset: int, size: int, *, wait: bool) -> None:
        """Makes sure that sendfile will not wait for the disk, as it does even on a non-blocking socket."""
        span = offset, size
        if wait:
            bring_into_memory(self.fd, offset, size)
        elif span not in self._in_memory and not is_in_memory(self.fd, offset, size):
            raise BlockingIOError
        self._in_memory.add(span)

    def read_ahead(self, offset: int, size: int) -> None:
        if size > 0:
            os.posix_fadvise(self.fd, offset, size, os.POSIX_FADV_WILLNEED)
