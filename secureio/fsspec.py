"""`fsspec.filesystem("secureio", root=..., policy=...)`: a `Root` for pandas, PyArrow and Dask."""

import datetime
import errno
import io
import os
import shutil
import stat
import sys
import warnings
from contextlib import AbstractContextManager, suppress
from typing import IO, Any, final

from secureio.guard import files, names
from secureio.guard.errors import MissingExtra
from secureio.guard.identity import ANY, Principals, caller
from secureio.guard.policy import Policy, checked_mode
from secureio.guard.root import MAX_READ_SIZE, Root
from secureio.guard.staging import DEFAULT_PERMISSIONS

try:
    from fsspec import AbstractFileSystem
    from fsspec.utils import stringify_path
except ImportError:
    raise MissingExtra("fsspec", "The file system") from None

__all__ = ["SecureFileSystem"]

_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "link"}


@final
class SecureFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Paths are relative to `root`. A pickled copy opens `root` again, under the same checks."""

    protocol = "secureio"
    cachable = False  # a shared instance would outlive a directory that has been replaced

    def __init__(
        self,
        root: names.AnyPath,
        policy: Policy,
        *,
        dir_owner: Principals = ANY,
        tenant: str | None = None,
        link_owners: Principals = (),
        permissions: int = DEFAULT_PERMISSIONS,
        max_size: int = MAX_READ_SIZE,
        auto_mkdir: bool = False,
    ) -> None:
        super().__init__()
        files.check_max_size(max_size)
        path = names.full(root)
        # Workers have working directories of their own.
        absolute = path if path.startswith("/") else names.join(os.getcwd(), path)
        self._root = Root(absolute, policy, dir_owner=dir_owner, tenant=tenant, link_owners=link_owners)
        self._permissions = checked_mode(permissions, "permissions")
        self._max_size = max_size
        self._auto_mkdir = auto_mkdir

    def __reduce__(self) -> tuple[Any, ...]:
        options = {**self.storage_options, "root": self._root.path, "policy": self._root.policy}
        return _unpickle, (options,)

    def close(self) -> None:
        self._root.close()

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(one) for one in path]
        text = super()._strip_protocol(os.fsdecode(stringify_path(path)))
        while text.startswith("./"):
            text = text[2:].lstrip("/")
        return "" if text == "." else text

    def _name(self, path: Any) -> str:
        return str(self._strip_protocol(path)) or "."

    def info(self, path: Any, **kwargs: Any) -> dict[str, Any]:
        return self._describe(self._strip_protocol(path), self._root.stat(self._name(path)))

    def ls(self, path: Any, detail: bool = True, **kwargs: Any) -> list[Any]:
        top = self._strip_protocol(path)
        try:
            with self._root.scandir(top or ".") as entries:
                found = [self._describe(f"{top}/{e.name}" if top else e.name, e.stat()) for e in entries]
        except NotADirectoryError:
            found = [self.info(top)]
        found.sort(key=lambda info: info["name"])
        return found if detail else [info["name"] for info in found]

    def walk(self, path: Any, maxdepth: int | None = None, topdown: bool = True, **kwargs: Any) -> Any:
        # fsspec would leave out a directory that it cannot list, and a dataset would silently lose rows.
        kwargs.setdefault("on_error", _raise_unless_missing)
        return super().walk(path, maxdepth=maxdepth, topdown=topdown, **kwargs)

    def _describe(self, name: str, status: os.stat_result) -> dict[str, Any]:
        is_link = stat.S_ISLNK(status.st_mode)
        if is_link and self._root.policy.symlinks:
            with suppress(OSError):
                target = self._root.stat(name, follow_symlinks=True)
                status = target if stat.S_ISREG(target.st_mode) else status  # directories could loop
        return {
            "name": name,
            "type": _TYPES.get(stat.S_IFMT(status.st_mode), "other"),
            "size": status.st_size,
            "islink": is_link,
            "mode": status.st_mode,
            "uid": status.st_uid,
            "gid": status.st_gid,
            "ino": status.st_ino,
            "mtime": status.st_mtime,
        }

    def modified(self, path: Any) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.info(path)["mtime"], datetime.UTC)

    def _open(self, path: Any, mode: str = "rb", autocommit: bool = True, **kwargs: Any) -> Any:
        name = self._name(path)
        if self._auto_mkdir and "r" not in mode:
            self.makedirs(self._parent(name), exist_ok=True)
        if "w" in mode or "x" in mode:
            return _AtomicFile(self._root.atomic_write(name, mode, permissions=self._permissions), autocommit)
        if not autocommit and mode != "rb":
            raise ValueError(f"mode {mode!r} changes a file in place, which a transaction cannot undo")
        file: Any = self._root.open(name, mode, permissions=self._permissions)
        file.size = os.fstat(file.fileno()).st_size  # fsspec's helpers expect it
        return file

    def cat_file(self, path: Any, start: int | None = None, end: int | None = None, **kwargs: Any) -> bytes:
        name = self._name(path)
        if start is None and end is None:
            return self._root.read_bytes(name, max_size=self._max_size)
        with self._open(name) as file:
            span = range(file.size)[start:end]
            if len(span) > self._max_size:
                raise files.too_large(names.join(self._root.path, name), self._max_size, len(span))
            file.seek(span.start)
            return bytes(file.read(len(span)))

    def mkdir(self, path: Any, create_parents: bool = True, **kwargs: Any) -> None:
        self._root.mkdir(self._name(path), self._directory_mode(), parents=create_parents)

    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        name, owners = self._name(path), self._root.policy.owner
        trusted: Principals = ANY if owners is ANY or name == "." else [caller(), 0, *owners]
        self._root.mkdir(name, self._directory_mode(), parents=True, exist_ok=exist_ok, dir_owner=trusted)

    def _directory_mode(self) -> int:
        readers = self._permissions & 0o444
        return self._permissions & 0o666 | readers >> 2 | 0o700

    def rmdir(self, path: Any) -> None:
        self._root.rmdir(self._name(path))

    def rm_file(self, path: Any) -> None:
        self._root.unlink(self._name(path))

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        whole_trees = recursive and maxdepth is None
        for name in reversed(
            self.expand_path(path, recursive=recursive and not whole_trees, maxdepth=maxdepth)
        ):
            if not (recursive and self.isdir(name)):
                self.rm_file(name)
            elif whole_trees:
                self._root.rmtree(self._name(name))
            else:
                self.rmdir(name)

    def cp_file(self, path1: Any, path2: Any, **kwargs: Any) -> None:
        if self.isdir(path1):
            self.makedirs(path2, exist_ok=True)
            return
        with self.open(path1, "rb") as source, self.open(path2, "wb") as target:
            shutil.copyfileobj(source, target)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, **kwargs: Any) -> None:
        is_plain = not isinstance(path1, list) and self.exists(path1) and not self.isdir(path2)
        if not is_plain or str(path2).endswith("/"):
            super().mv(path1, path2, recursive=recursive, **kwargs)
            return
        if self._auto_mkdir:
            self.makedirs(self._parent(path2), exist_ok=True)
        self._root.rename(self._name(path1), self._name(path2))


def _unpickle(options: dict[str, Any]) -> SecureFileSystem:
    return SecureFileSystem(**options)


def _raise_unless_missing(error: OSError) -> None:
    if error.errno not in (errno.ENOENT, errno.ENOTDIR):
        raise error


class _AtomicFile(io.BufferedIOBase):
    """Takes its name when it is closed or committed; never when an exception or the collector closes it."""

    def __init__(self, writing: AbstractContextManager[IO[bytes]], autocommit: bool) -> None:
        self._writing: AbstractContextManager[IO[bytes]] | None = None
        self._file = writing.__enter__()
        self._writing, self._autocommit = writing, autocommit
        self._handled_at_open = sys.exception()
        self.mode = "wb"

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return self._file.readable()

    def read(self, size: int | None = -1, /) -> bytes:
        return self._file.read(-1 if size is None else size)

    def write(self, data: Any, /) -> int:
        try:
            return self._file.write(data)
        except OSError:
            self.discard()  # the caller may swallow the error, and then close
            raise

    def seek(self, offset: int, whence: int = 0, /) -> int:
        return self._file.seek(offset, whence)

    def truncate(self, size: int | None = None, /) -> int:
        return self._file.truncate(size)

    def close(self) -> None:
        if self.closed:
            return
        super().close()
        # Text and compression wrappers call `close` on the way out of a failed block, and say no more.
        if sys.exception() not in (None, self._handled_at_open):
            self.discard()
        elif self._autocommit:
            self.commit()

    def commit(self) -> None:
        writing, self._writing = self._writing, None
        if writing is not None:
            writing.__exit__(None, None, None)

    def discard(self) -> None:
        writing, self._writing = self._writing, None
        if writing is not None:
            writing.__exit__(InterruptedError, InterruptedError(), None)

    def _dealloc_warn(self, source: object) -> None:
        """`TextIOWrapper` calls this when it is collected, just before `close`."""
        if self._writing is not None:
            self.discard()
            warnings.warn(f"{source!r} was never closed, so it was not saved", RuntimeWarning, stacklevel=1)

    def __del__(self) -> None:
        self._dealloc_warn(self)
