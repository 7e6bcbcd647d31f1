"""`Root`: the public calls. Each checks its arguments, and has the held directory run one operation."""

import io
import os
import pathlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import (
    IO,
    TYPE_CHECKING,
    Any,
    AnyStr,
    BinaryIO,
    Literal,
    NoReturn,
    Self,
    TypedDict,
    Unpack,
    final,
    overload,
)

from secureio.guard import labels
from secureio.guard.errors import Refused, naming_errors, quoted, shortened
from secureio.guard.identity import ANY, Ids, Principal, Principals, caller, id_to_give, ids_to_create_as
from secureio.guard.kernel import kernel
from secureio.guard.kernel.descriptors import ENTRY, FILE, LISTING, closing
from secureio.guard.ops import atomic, export, metadata, mkdir, modes, read, remove, rename, symlink, walk
from secureio.guard.ops.create import DEFAULT_PERMISSIONS, NO_IDS, Metadata
from secureio.guard.ops.open import open_file
from secureio.guard.ops.read import MAX_READ_SIZE
from secureio.guard.ops.scandir import Listing
from secureio.guard.policy import Policy, checked_mode
from secureio.guard.resolve import names
from secureio.guard.resolve.held_directory import HeldDirectory
from secureio.guard.resolve.names import AnyPath, confined
from secureio.guard.resolve.trusted_links import TrustedLinks

if TYPE_CHECKING:
    from _typeshed import (
        OpenBinaryMode,
        OpenBinaryModeReading,
        OpenBinaryModeUpdating,
        OpenBinaryModeWriting,
        OpenTextMode,
    )

    from secureio.path import RootPath

_ANY_OWNER = Ids("user", ANY, "dir_owner")


class _NewFileOptions(TypedDict, total=False):
    permissions: int | None
    owner: Principal | None
    group: Principal | None


class _AtomicOptions(_NewFileOptions, total=False):
    encoding: str | None
    errors: str | None
    newline: str | None
    overwrite: bool
    preserve: bool
    durable: bool


@final
class Root:
    """A directory that no name can leave: not by `/`, `..`, a link or a mount, even while it changes.

    Names are relative to it. They may be `str`, `bytes` or path objects, in any encoding and of any length,
    and results are `bytes` if the name was. Every call confines its names. Those that read, write or change a
    file also judge that file by the policy.

    A Root holds its directory open, so use it as a context manager or close it. It may be shared by threads,
    used after `fork`, and closed while in use. It cannot be pickled.

    Every method raises `Refused` if a check fails, `ValueError` once the Root is closed, and otherwise the
    `OSError` that `os` would.

    Args:
        path: The directory, as a full path. Its links are followed as in `secureio.open`.
        policy: What files must be like, and whether names may pass through links or mounts.
        dir_owner: The directory itself must belong to one of these users.
        tenant: Its `security.secureio.tenant` attribute must be this name. Needs the `labels` extra.
        link_owners: Users, besides root, whose links in `path` are followed.
        ancestor_owners: If given, only root and these users may be able to replace a directory in `path`.
        create_as: Whom every new file, directory and link belongs to, before it has a name. Give a user, for
            that user and their primary group, or `(user, group)`. For another user this takes root.

    Raises:
        Refused: The directory, or a link or directory on the way to it, does not pass.
        ValueError: A user or group is unknown, or `create_as` is a lone uid that has no account.
    """

    __slots__ = ("__weakref__", "_create_as", "_directory", "_policy")

    def __init__(
        self,
        path: AnyPath,
        policy: Policy,
        *,
        dir_owner: Principals = ANY,
        tenant: str | None = None,
        link_owners: Principals = (),
        ancestor_owners: Principals = ANY,
        create_as: Principal | tuple[Principal, Principal] | None = None,
    ) -> None:
        owners, ids = _checked(policy, dir_owner, tenant), ids_to_create_as(create_as)
        resolver, name = TrustedLinks(link_owners, ancestor_owners), names.full(path)
        with naming_errors(name):
            self._hold(mkdir.open_directory(resolver, name, owners, tenant), name, policy, ids)
        self._directory.table = kernel().hold_table()

    def subroot(
        self,
        name: AnyPath,
        policy: Policy | None = None,
        *,
        dir_owner: Principals = ANY,
        tenant: str | None = None,
        wait: bool = True,
        create_as: Principal | tuple[Principal, Principal] | None = None,
    ) -> "Root":
        """A Root of its own for a subdirectory, which is reached by this Root's rules and outlives it.

        It stays in that directory even if the user moves it. `dir_owner` and `tenant` judge the directory, as
        in `Root`. It inherits `policy` and `create_as` unless they are given. `wait` is as in `open_fd`.
        """
        policy = self._policy if policy is None else policy
        owners = _checked(policy, dir_owner, tenant)
        ids = self._create_as if create_as is None else ids_to_create_as(create_as)
        child = object.__new__(Root)

        def attach(parent: HeldDirectory, name: str) -> None:
            fd = mkdir.open_directory(parent, name, owners, tenant, wait)
            child._hold(fd, parent.display_path(name), policy, ids)
            child._directory.table = parent.table

        self._directory.run(attach, name)
        return child

    def _hold(self, fd: int, path: str, policy: Policy, create_as: tuple[int, int]) -> None:
        self._directory = HeldDirectory(fd, path, symlinks=policy.symlinks, mounts=policy.mounts)
        self._policy, self._create_as = policy, create_as

    @property
    def path(self) -> str:
        """The path that it was opened by. It is for messages: by now it may name another directory."""
        return self._directory.path

    @property
    def policy(self) -> Policy:
        """What its files must be like."""
        return self._policy

    @property
    def create_as(self) -> tuple[int, int] | None:
        """The uid and gid that new entries get, or None if they are the caller's."""
        return None if self._create_as == NO_IDS else self._create_as

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._directory.closed

    def fileno(self) -> int:
        """The directory's O_PATH descriptor, valid until `close`. What you do with it is not guarded."""
        return self._directory.run(lambda directory, _: directory.fd, ".")

    def close(self) -> None:
        """Lets go of the directory. Calls under way finish; open files, listings and subroots stay usable."""
        self._directory.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{'closed ' if self.closed else ''}Root {self.path!r} {self._policy!r}>"

    def __truediv__(self, name: AnyPath) -> "RootPath":
        """A `RootPath`, which has the methods of `pathlib.Path`."""
        from secureio.path import RootPath  # it is built on this class, and is no part of the guard

        return RootPath(self, name)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Root holds a descriptor and cannot be pickled or copied; pass its path and policy")

    # fmt: off
    @overload
    def open(self, name: AnyPath, mode: "OpenTextMode" = "r", buffering: int = -1,
             encoding: str | None = None, errors: str | None = None, newline: str | None = None,
             **options: Unpack[_NewFileOptions]) -> io.TextIOWrapper: ...
    @overload
    def open(self, name: AnyPath, mode: "OpenBinaryMode", buffering: Literal[0],
             encoding: None = None, errors: None = None, newline: None = None,
             **options: Unpack[_NewFileOptions]) -> io.FileIO: ...
    @overload
    def open(self, name: AnyPath, mode: "OpenBinaryModeUpdating", buffering: Literal[-1] = -1,
             encoding: None = None, errors: None = None, newline: None = None,
             **options: Unpack[_NewFileOptions]) -> io.BufferedRandom: ...
    @overload
    def open(self, name: AnyPath, mode: "OpenBinaryModeWriting", buffering: Literal[-1] = -1,
             encoding: None = None, errors: None = None, newline: None = None,
             **options: Unpack[_NewFileOptions]) -> io.BufferedWriter: ...
    @overload
    def open(self, name: AnyPath, mode: "OpenBinaryModeReading", buffering: Literal[-1] = -1,
             encoding: None = None, errors: None = None, newline: None = None,
             **options: Unpack[_NewFileOptions]) -> io.BufferedReader: ...
    @overload
    def open(self, name: AnyPath, mode: "OpenBinaryMode", buffering: int = -1,
             encoding: None = None, errors: None = None, newline: None = None,
             **options: Unpack[_NewFileOptions]) -> BinaryIO: ...
    @overload
    def open(self, name: AnyPath, mode: str, buffering: int = -1,
             encoding: str | None = None, errors: str | None = None, newline: str | None = None,
             **options: Unpack[_NewFileOptions]) -> IO[str] | IO[bytes]: ...
    # fmt: on
    def open(
        self,
        name: AnyPath,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        *,
        permissions: int | None = DEFAULT_PERMISSIONS,
        owner: Principal | None = None,
        group: Principal | None = None,
    ) -> IO[Any]:
        """The builtin `open`, in any of its modes, for a file that passes the policy.

        A file that exists is judged before it is truncated or appended to. A new one is not judged: it is the
        caller's, unless `create_as`, `owner` or `group` says otherwise. Nothing is created through a link.
        When root opens a file to write, it loses any set-id bit that `permissions` could not have given it.
        The file object's `name` is its descriptor, never a path that could be opened again.

        Args:
            name: The file. The next five arguments are the builtin's.
            permissions: The exact mode of a new file, whatever the umask. None takes what the file system
                gives, for those such as CIFS that report a mode of their own. A set-id bit is allowed only
                for an owner or group that this call, `create_as` or the policy names.
            owner: A new file is given to this user, and one that exists must belong to them.
            group: The same for its group.

        Raises:
            Refused: The name or the file does not pass, or a new file cannot have `permissions`.
            BlockingIOError: Another process holds a lease on the file.
        """
        parsed = modes.parse(mode, buffering, encoding, errors, newline)
        asked = Metadata.of(permissions, owner, group)
        return self._directory.run(open_file, name, self._policy, parsed, asked, self._create_as)

    def open_fd(
        self, name: AnyPath, *, wait: bool = True, blocking: bool = True
    ) -> tuple[int, os.stat_result]:
        """A read-only descriptor of a file that passes, for you to close, and the stat that was judged.

        Args:
            name: The file.
            wait: If false, the name is resolved only from the kernel's cache, so that an event loop does not
                wait for a disk. Where that fails, call again from a thread.
            blocking: If false, the descriptor keeps the `O_NONBLOCK` that it was opened with, which saves a
                system call. Reads from a local disk ignore that flag, and a FUSE file system may not.

        Raises:
            BlockingIOError: The file is under a lease, or `wait` is false and the name is not cached. Before
                Linux 5.12, or where `openat2` is blocked, no name counts as cached.
        """
        return self._directory.run(read.open_judged, name, self._policy, os.O_RDONLY, wait, blocking)

    def read_bytes(self, name: AnyPath, *, max_size: int = MAX_READ_SIZE) -> bytes:
        """All of a file that passes the policy.

        Args:
            name: The file.
            max_size: The most bytes that it may have; 256 MiB by default. A larger file is refused unread,
                and reading stops if it grows past this.

        Raises:
            Refused: The name or the file does not pass, or the file is too large.
        """
        if max_size is not MAX_READ_SIZE:
            read.check_max_size(max_size)
        return self._directory.run(read.read_bytes, name, self._policy, max_size)

    def read_text(
        self,
        name: AnyPath,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        *,
        max_size: int = MAX_READ_SIZE,
    ) -> str:
        """`read_bytes`, decoded as the builtin `open` would with these arguments."""
        data = io.BytesIO(self.read_bytes(name, max_size=max_size))
        return io.TextIOWrapper(data, io.text_encoding(encoding), errors, newline).read()

    # fmt: off
    @overload
    def atomic_write(self, name: AnyPath, mode: "OpenTextMode" = "w", **options: Unpack[_AtomicOptions],
                     ) -> AbstractContextManager[io.TextIOWrapper]: ...
    @overload
    def atomic_write(self, name: AnyPath, mode: "OpenBinaryMode", **options: Unpack[_AtomicOptions],
                     ) -> AbstractContextManager[BinaryIO]: ...
    @overload
    def atomic_write(self, name: AnyPath, mode: str, **options: Unpack[_AtomicOptions],
                     ) -> AbstractContextManager[IO[str] | IO[bytes]]: ...
    # fmt: on
    def atomic_write(
        self,
        name: AnyPath,
        mode: str = "w",
        *,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        permissions: int | None = DEFAULT_PERMISSIONS,
        owner: Principal | None = None,
        group: Principal | None = None,
        overwrite: bool = True,
        preserve: bool = False,
        durable: bool = True,
    ) -> AbstractContextManager[IO[Any]]:
        """A context manager that yields a new file, which takes the name if the block ends without an error.

        Readers see the old content or the new. An exception, a full disk or a kill leaves the old file as it
        was. The file that is replaced must pass the policy, and is never a link.

        The new file's owner is the first of these: `owner`; the old file's, with `preserve`; `create_as`; the
        old file's, if the policy would refuse the caller's; the caller. Its group is chosen likewise.

        A kill can leave an entry named `.secureio-<random>.tmp` beside the file. Remove those once no writer
        is running.

        Args:
            name: The file.
            mode: A mode with "w" or "x". `encoding`, `errors` and `newline` are the builtin's.
            permissions: The new file's exact mode, as in `open`.
            owner: The new file's owner.
            group: The new file's group.
            overwrite: If false, or with "x", fail if the name is taken, even if that happens meanwhile.
            preserve: If a file is replaced, keep its owner, group and mode, less any set-id bit.
                `permissions` is then only for a name that was free. An ACL is not kept, and its mask
                becomes the group's rights.
            durable: Sync the file before it is named, and the directory after, which takes read access to
                it. If false the write is much quicker, but a power cut may leave the file empty.

        Raises:
            Refused: The name or the old file does not pass, or the new file cannot have `permissions`.
            FileExistsError: The name is taken and may not be overwritten.
        """
        asked, parsed = (
            Metadata.of(permissions, owner, group),
            modes.parse(mode, -1, encoding, errors, newline),
        )
        if parsed.kind not in "wx":
            raise ValueError(
                f"atomic_write starts from an empty file, so its mode has 'w' or 'x', not {mode!r}"
            )
        return atomic.atomic_write(
            self._directory,
            confined(name),
            self._policy,
            parsed,
            asked,
            self._create_as,
            overwrite=overwrite and parsed.kind == "w",
            preserve=preserve,
            durable=durable,
        )

    @contextmanager
    def as_file(
        self, name: AnyPath, *, copy: bool = True, max_size: int | None = None, tmp_dir: AnyPath | None = None
    ) -> Iterator[pathlib.Path]:
        """A context manager that yields a path to a file that passes, for code that takes only paths.

        By default it is a private copy with the same last name and modification time, in a temporary
        directory that is removed afterwards. Changes to the copy are lost. It is a reflink where the file
        system can make one, and holes stay holes.

        Args:
            name: The file.
            copy: If false, yield the open descriptor's path in `/proc`. That costs nothing, but is safe only
                for code that opens the path as it is given, and only to read. SQLite and all else that calls
                `realpath` would get a name that the user controls.
            max_size: If given, refuse a file of more bytes than this.
            tmp_dir: Where to make the temporary directory; by default where `tempfile` would. A reflink needs
                the same file system as the file. No other user may be able to rename what is in it.

        Raises:
            Refused: The name or the file does not pass, or the file is too large.
        """
        if max_size is not None:
            read.check_max_size(max_size)
        text = confined(name)
        fd, status = self.open_fd(text)
        with closing(fd):
            if max_size is not None and status.st_size > max_size:
                raise read.too_large(self._directory.display_path(text), max_size, status.st_size)
            if copy:
                parent = None if tmp_dir is None else os.fsdecode(tmp_dir)
                with export.private_copy(fd, status, names.split(text)[1], parent) as path:
                    yield path
            else:
                yield export.shared_descriptor_path(fd)

    def stat(
        self, name: AnyPath = ".", *, follow_symlinks: bool = False, wait: bool = True
    ) -> os.stat_result:
        """The stat of whatever has this name. The policy does not judge it.

        Args:
            name: The entry; by default the Root's own directory.
            follow_symlinks: Describe what a link leads to, if the policy allows links, and not the link.
            wait: As in `open_fd`.
        """
        return self._directory.run(metadata.stat_of, name, FILE if follow_symlinks else ENTRY, wait)

    def readlink(self, name: AnyStr | os.PathLike[AnyStr]) -> AnyStr:
        """The text of a symbolic link, which may point anywhere. Raises `OSError` if it is not a link."""
        return names.same_type(self._directory.run(metadata.readlink, name), os.fspath(name))

    def chmod(self, name: AnyPath, mode: int) -> None:
        """Sets the mode of a file that passes the policy, or of a directory whose owner and group do.

        It changes the descriptor that was judged, never a name. A link is followed only if the policy allows.

        Raises:
            Refused: It does not pass, or a file would be setuid or setgid to an id that the policy omits.
        """
        self._directory.run(metadata.chmod, name, self._policy, checked_mode(mode, "mode"))

    def chown(self, name: AnyPath, owner: Principal | None = None, group: Principal | None = None) -> None:
        """Sets the owner, the group or both, of what passes as in `chmod`. None leaves one as it is.

        The policy judges the entry as it was before, so a hard link to someone else's file is not given away.

        Raises:
            Refused: It does not pass.
            ValueError: A name is unknown, or neither an owner nor a group is given.
        """
        if owner is None and group is None:
            raise ValueError("chown needs an owner, a group or both")
        uid, gid = id_to_give("user", owner, "owner"), id_to_give("group", group, "group")
        self._directory.run(metadata.chown, name, self._policy, uid, gid)

    def utime(
        self, name: AnyPath, times: tuple[float, float] | None = None, *, ns: tuple[int, int] | None = None
    ) -> None:
        """Sets the access and modification times, as `os.utime` does, of what passes as in `chmod`."""
        self._directory.run(metadata.utime, name, self._policy, times, ns)

    def symlink(self, target: AnyPath, name: AnyPath) -> None:
        """Makes `name` a symbolic link to `target`, which is only text and may point anywhere.

        The link belongs to `create_as`. Without that it is the caller's, and `secureio.open` trusts root's
        links: so as root, use `create_as` whenever a user chose the target.

        Raises:
            FileExistsError: The name is taken.
        """
        self._directory.run(symlink.symlink, name, names.full(target), self._create_as)

    @overload
    def scandir(self) -> Listing[str]: ...
    @overload
    def scandir(self, name: AnyStr | os.PathLike[AnyStr]) -> Listing[AnyStr]: ...
    def scandir(self, name: Any = ".") -> Listing[Any]:
        """Lists a directory, as `os.scandir` does. An `Entry` follows no link, and is not judged."""
        return self._directory.run(
            lambda tree, text: Listing(tree.locate(text, LISTING), tree.display_path(text), os.fspath(name)),
            name,
        )

    # fmt: off
    @overload
    def walk(self, top: str | os.PathLike[str] = ".", topdown: bool = True,
             onerror: Callable[[OSError], object] | None = None,
             ) -> Iterator[tuple[str, list[str], list[str]]]: ...
    @overload
    def walk(self, top: bytes | os.PathLike[bytes], topdown: bool = True,
             onerror: Callable[[OSError], object] | None = None,
             ) -> Iterator[tuple[bytes, list[bytes], list[bytes]]]: ...
    # fmt: on
    def walk(
        self, top: AnyPath = ".", topdown: bool = True, onerror: Callable[[OSError], object] | None = None
    ) -> Iterator[tuple[Any, list[Any], list[Any]]]:
        """`os.walk`, with paths relative to the Root, for a tree of any depth.

        It follows no link and crosses no mount below `top`, whatever the policy allows. A link is listed as a
        file. A mount is listed, not entered, and passed to `onerror`. With no `onerror`, the walk goes on
        past errors and raises the first at its end. It holds about 8 + log2(depth) descriptors.
        """
        like: Any = os.fspath(top)
        return walk.walk(self._directory, confined(top), like, topdown, onerror)

    def mkdir(
        self,
        name: AnyPath,
        mode: int = 0o700,
        parents: bool = False,
        exist_ok: bool = False,
        *,
        owner: Principal | None = None,
        group: Principal | None = None,
        dir_owner: Principals | None = None,
        tenant: str | None = None,
    ) -> None:
        """Makes a directory, which has its owner, mode and label before it has its name.

        Args:
            name: The directory.
            mode: Its exact mode, whatever the umask. It keeps a setgid bit that it inherits.
            parents: Make missing parents too, with the same owner and group, and the same mode plus `u+rwx`.
                Parents that exist are not judged.
            exist_ok: Accept a real directory that belongs to `dir_owner` and has the `tenant` label.
            owner: Its owner, in place of `create_as` or the caller.
            group: Its group, likewise.
            dir_owner: For `exist_ok`. By default `owner` if that is given, or else the caller or `create_as`.
            tenant: A label to give it. That takes root and the `labels` extra.

        Raises:
            Refused: The name does not pass, or `exist_ok` found a link or someone else's directory.
            FileExistsError: The name is taken, and not by a directory that `exist_ok` accepts.
        """
        checked_mode(mode, "mode")
        labels.check_argument(tenant)
        new = Metadata.of(None, owner, group).or_ids(self._create_as)
        if dir_owner is None and owner is not None:
            dir_owner = owner
        elif dir_owner is None:
            dir_owner = caller() if new.uid == -1 else [new.uid, caller()]
        owners = Ids("user", dir_owner, "dir_owner")
        self._directory.run(mkdir.mkdir, name, mode, new, tenant, parents, owners if exist_ok else None)

    def rename(self, src: AnyPath, dst: AnyPath, *, overwrite: bool = True) -> None:
        """Renames an entry of any kind. A link is itself moved or replaced; the policy judges neither entry.

        Raises:
            FileExistsError: `overwrite` is false and `dst` is taken, even if that happened a moment ago.
        """
        source, target = confined(src), confined(dst)
        try:
            self._directory.run(rename.rename, source, target, overwrite)
        except OSError as error:
            if not isinstance(error, Refused):
                error.filename2 = shortened(self._directory.display_path(target))
            raise

    def unlink(self, name: AnyPath, missing_ok: bool = False) -> None:
        """Removes an entry that is not a directory. A link is itself removed; the policy judges nothing."""
        with _missing(missing_ok):
            self._directory.run(remove.unlink, name)

    def rmdir(self, name: AnyPath) -> None:
        """Removes an empty directory."""
        self._directory.run(remove.rmdir, name)

    def rmtree(self, name: AnyPath, *, missing_ok: bool = False) -> None:
        """Removes a directory and all that is in it, at any depth, whoever owns it.

        A link inside the tree is removed, and what it points to stays. It crosses no mount and changes no
        mode. If the tree keeps changing, it gives up after four passes.

        Raises:
            Refused: `name` is itself a link, which `unlink` removes; or it is ".".
            IncompleteRemoval: Something stayed. All else is gone.
        """
        with _missing(missing_ok):
            self._directory.run(remove.rmtree, name)

    def sync(self, name: AnyPath = ".") -> None:
        """Makes a directory's entries durable, after `mkdir`, `rename` or `unlink`."""
        self._directory.run(metadata.sync, name)


def _checked(policy: Policy, dir_owner: Principals, tenant: str | None) -> Ids:
    if not isinstance(policy, Policy):
        raise TypeError(f"policy takes a Policy, not {quoted(policy)}")
    labels.check_argument(tenant)
    return _ANY_OWNER if dir_owner is ANY else Ids("user", dir_owner, "dir_owner")


def _missing(ok: bool) -> AbstractContextManager[None]:
    return suppress(FileNotFoundError) if ok else nullcontext()
