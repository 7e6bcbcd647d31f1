"""One job's view of the disks. Every file is opened below that job's own directory, by that job's policy."""

import errno
import os
from collections.abc import Sequence
from dataclasses import dataclass

from secureio import Policy, Refused, Root
from shuffle_demo.formats.index import check_index, check_index_size
from shuffle_demo.formats.layout import DATA_NAME, INDEX_NAME, job_directory, map_directory
from shuffle_demo.formats.writable import FormatError
from shuffle_demo.protocol.signing import Signer
from shuffle_demo.store.data_file import DataFile
from shuffle_demo.store.directory import HeldDirectory
from shuffle_demo.store.reading import read_at
from shuffle_demo.store.registration import Registration

# Trouble that passes: the client should ask again. EAGAIN is also what a lease on the file gives.
TRY_AGAIN = frozenset({errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS})

_ABSENT = (errno.ENOENT, errno.ENOTDIR)
_MAX_INLINE_INDEX = 256 << 10  # a larger one takes the event loop too long to check


Spill = tuple[bytes | bytearray, DataFile]  # apart, so that a slow transfer does not keep a large index alive


@dataclass
class CacheRoom:
    """What the jobs may still keep, between them."""

    descriptors: int
    index_bytes: int


class Job:
    """With `wait` false, a method raises BlockingIOError rather than wait for a disk."""

    def __init__(
        self,
        registration: Registration,
        policy: Policy,
        disks: Sequence[HeldDirectory],
        *,
        algorithm: str,
        labelled: bool,
        room: CacheRoom,
    ) -> None:
        self.registration = registration
        self.signer = Signer(registration.secret, algorithm)
        self._policy, self._disks, self._room = policy, disks, room
        self._tenant = registration.user if labelled else None
        self._path = job_directory(registration.user, registration.job)
        self._directories: dict[HeldDirectory, Root | None] = {}
        self._spills: dict[str, Spill] = {}

    def spill(self, map_id: str, *, wait: bool) -> Spill:
        spill = self._spills.get(map_id)
        if spill:
            if spill[1].is_unchanged():
                return spill
            self._spills.pop(map_id, None)
        folder = map_directory(map_id)
        index = self._read_index(f"{folder}/{INDEX_NAME}", wait)
        spill = index, DataFile(*self._open(f"{folder}/{DATA_NAME}", wait))
        room = self._room
        if room.descriptors > 0 and room.index_bytes >= len(index):
            room.descriptors -= 1
            room.index_bytes -= len(index)
            self._spills[map_id] = spill
        return spill

    def _read_index(self, name: str, wait: bool) -> bytes | bytearray:
        fd, status = self._open(name, wait)
        try:
            check_index_size(status.st_size)
            if status.st_size > _MAX_INLINE_INDEX and not wait:
                raise BlockingIOError
            index = read_at(fd, 0, status.st_size, wait=wait)
            check_index(index)
        except FormatError as error:
            raise FormatError(f"{self._path}/{name}: {error}") from None
        finally:
            os.close(fd)
        return index

    def _open(self, name: str, wait: bool) -> tuple[int, os.stat_result]:
        """The first disk that has the name decides. A disk that fails is passed over."""
        failure = None
        for disk in self._disks:
            try:
                if directory := self._directories.get(disk) or self._open_directory(disk, wait):
                    return directory.open_fd(name, wait=wait)
            except OSError as error:
                if isinstance(error, Refused | BlockingIOError) or error.errno in TRY_AGAIN:
                    raise
                if error.errno not in _ABSENT:
                    # Not the exception itself: its traceback would keep this frame's descriptors open.
                    failure = error.errno, f"{error.strerror}: {disk.path}/{self._path}/{name}"
        if not wait:
            raise BlockingIOError  # a directory may have appeared since the last look
        raise OSError(*failure or (errno.ENOENT, f"no local directory has {self._path}/{name}"))

    def _open_directory(self, disk: HeldDirectory, wait: bool) -> Root | None:
        if not wait and disk in self._directories:  # it was missing at the last look
            return self._directories[disk]
        try:
            directory = disk.root(wait=wait).subroot(self._path, self._policy, tenant=self._tenant, wait=wait)
        except FileNotFoundError:
            self._directories[disk] = None
            return None
        if self._room.descriptors > 0:
            self._room.descriptors -= 1
            self._directories[disk] = directory
        return directory
