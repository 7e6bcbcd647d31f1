"""One job's view of the disks. Every file is opened below that job's own directory, by that job's policy."""

import errno
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVarTuple

from secureio import Policy, Refused
from shuffle_demo.formats.index import Entry
from shuffle_demo.formats.layout import DATA_NAME, INDEX_NAME, job_directory, map_directory
from shuffle_demo.formats.writable import FormatError
from shuffle_demo.protocol.signing import Signer
from shuffle_demo.store.disk import Disk, Volume
from shuffle_demo.store.files import File, Folder
from shuffle_demo.store.indexes import Index, IndexCache, covers, entry_in, is_same_file
from shuffle_demo.store.registration import Registration
from shuffle_demo.store.threads import NoAnswer, Result

SHORTAGES = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS})
# Trouble that passes: the client should ask again. EAGAIN comes from a lease, or a disk that is set aside.
TRY_AGAIN = SHORTAGES | {errno.EAGAIN}

_ABSENT = (errno.ENOENT, errno.ENOTDIR)
_NOT_KEPT = None, None

_Arguments = TypeVarTuple("_Arguments")


class Room:
    """Counts the directories that jobs keep open on each disk, up to `limit`. It expires with them."""

    def __init__(self, limit: int) -> None:
        self._limit, self.has_expired = limit, False
        self._taken: Counter[Disk] = Counter()

    def take(self, disk: Disk) -> bool:
        """Whether one more may be kept."""
        self._taken[disk] += 1
        return self._taken[disk] <= self._limit


class Job:
    """A registered job. `room` is shared with the other jobs."""

    def __init__(
        self,
        registration: Registration,
        policy: Policy,
        room: Room,
        *,
        disks: Sequence[Disk],
        indexes: IndexCache,
        algorithm: str,
        labelled: bool,
    ) -> None:
        self.registration = registration
        self.signer = Signer(registration.secret, algorithm)
        self._policy, self._room, self._disks, self._indexes = policy, room, disks, indexes
        self._tenant = registration.user if labelled else None
        self._path = job_directory(registration.user, registration.job)
        self._folders: dict[Disk, Folder] = {}
        self._likely = disks  # those on which the job's directory has not been missed
        self._spills: dict[str, tuple[Index, File]] = {}  # by map

    async def segment(self, map_id: str, partition: int) -> tuple[Entry, File]:
        """Where a map's output for one reducer lies, in a data file that has been checked.

        This always looks the index up, so try `segment_now` first.

        Raises:
            Refused: The guard refused the index, the data file or the job's directory.
            FormatError: The index is corrupt, or does not fit the data file.
            NoSuchPartition: The job has fewer reducers.
            OSError: No disk gave the files. An errno in `TRY_AGAIN` means that one may yet.
        """
        known, file = self._spills.get(map_id, _NOT_KEPT)
        directory = map_directory(map_id)
        index = await self._search(self._indexes.read, f"{directory}/{INDEX_NAME}", partition)
        if not (known and file and is_same_file(index, known)) or file.has_changed():
            file, _ = await self._search(Folder.open, f"{directory}/{DATA_NAME}")
        return self._keep(map_id, partition, index, file)

    def segment_now(self, map_id: str, partition: int) -> tuple[Entry, File] | None:
        """`segment` from the kept files and the kernel's cache. None leaves a wait or a failure to it."""
        known, kept = self._spills.get(map_id, _NOT_KEPT)
        if kept and kept.has_changed():
            del self._spills[map_id]
            known = kept = None
        if known and kept and covers(known, partition):
            return _locate(map_id, partition, known, kept)
        directory = map_directory(map_id)
        if not (index := self._search_now(self._indexes.read, f"{directory}/{INDEX_NAME}", partition)):
            return None
        if known and kept and is_same_file(index, known):  # if not, the map may have been written anew
            return self._keep(map_id, partition, index, kept)
        opened = self._search_now(Folder.open, f"{directory}/{DATA_NAME}")
        return self._keep(map_id, partition, index, opened[0]) if opened else None

    def drop_files(self) -> None:
        """Lets go of the kept files. A request that waits for another disk may hold this job for long."""
        self._spills.clear()

    def _keep(self, map_id: str, partition: int, index: Index, file: File) -> tuple[Entry, File]:
        descriptors = file.volume.descriptors
        if len(descriptors.open) <= descriptors.kept and not self._room.has_expired:
            self._spills[map_id] = index, file
        return _locate(map_id, partition, index, file)

    def _search_now(
        self, step: Callable[[Folder, str, *_Arguments, bool], Result], name: str, *arguments: *_Arguments
    ) -> Result | None:
        for disk in self._likely:
            folder = self._folders.get(disk)
            if not (folder and folder.volume.is_local) or disk.threads.silent_seconds:
                break
            try:
                return step(folder, name, *arguments, False)
            except FileNotFoundError:
                continue
            except Refused:
                raise
            except OSError:
                break
        return None

    async def _search(
        self, step: Callable[[Folder, str, *_Arguments, bool], Result], name: str, *arguments: *_Arguments
    ) -> Result:
        """The first disk that has the name decides. A disk that fails or does not answer is passed over."""
        # Not the exception itself: its traceback would keep this frame's descriptors open.
        failure: tuple[int | None, str] | None = None
        for disks in (self._likely, self._disks):  # a directory may have appeared since it was missed
            failure = None
            for disk in disks:
                try:
                    folder = self._folders.get(disk) or await self._open_folder(disk)
                    return await folder.volume.run(step, folder, name, *arguments)
                except NoAnswer as error:
                    if not failure or failure[0] != errno.EAGAIN:
                        failure = error.errno, f"{error.strerror}, and no other has {self._path}/{name}"
                except OSError as error:
                    if isinstance(error, Refused) or error.errno in TRY_AGAIN:
                        raise
                    if error.errno not in _ABSENT and not failure:
                        failure = error.errno, f"{error.strerror}: {disk.path}/{self._path}/{name}"
        if failure and failure[0] == errno.EAGAIN:
            raise NoAnswer(*failure)
        raise OSError(*failure or (errno.ENOENT, f"no local directory has {self._path}/{name}"))

    async def _open_folder(self, disk: Disk) -> Folder:
        try:
            volume = disk.volume or await disk.threads.call(disk.mounted)
            if self._tenant:  # reading a label can wait for the disk, and nothing tells whether it will
                folder = await disk.threads.call(partial(self._enter, volume, True))
            else:
                folder = await volume.run(self._enter, volume)
        except OSError as error:
            if isinstance(error, NoAnswer) or not (isinstance(error, Refused) or error.errno in TRY_AGAIN):
                self._likely = [each for each in self._likely if each is not disk]
            raise
        if disk not in self._likely:
            self._likely = [each for each in self._disks if each is disk or each in self._likely]
        if disk not in self._folders and self._room.take(disk):
            self._folders[disk] = folder
        return folder

    def _enter(self, volume: Volume, wait: bool) -> Folder:
        return Folder(volume, volume.root.subroot(self._path, self._policy, tenant=self._tenant, wait=wait))


def _locate(map_id: str, partition: int, index: Index, file: File) -> tuple[Entry, File]:
    try:
        return entry_in(index, partition, file.size), file
    except FormatError as error:
        raise FormatError(f"{map_id}: {error}") from None
