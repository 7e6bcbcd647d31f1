"""Finds the files that a list of paths stands for, and parses each by its format."""

import os
from collections.abc import Callable, Iterator, Sequence

from secureio.config.decoding import decode_xml
from secureio.config.definition import Definition
from secureio.config.errors import ConfigError
from secureio.config.files import read_file

FOLDER_FILES = ("core-site.xml", "yarn-site.xml", "mapred-site.xml", "secureio.toml")
COMPANIONS = ("container-executor.cfg", "lsb.hosts")
FOLDER_VARIABLES = ("SECUREIO_CONF_DIR", "HADOOP_CONF_DIR")


class Sources:
    """Files and folders, of which later ones win."""

    def __init__(self, paths: Sequence[str] = (), *, root_only: bool = False) -> None:
        self._root_only = root_only
        self._paths = [(_absolute(path), os.path.isdir(path)) for path in paths]

    @staticmethod
    def from_environment() -> list[str]:
        for variable in FOLDER_VARIABLES:
            if path := os.environ.get(variable):
                if not os.path.exists(path):
                    raise ConfigError(f"${variable} names {path}, which does not exist or cannot be reached")
                return [path]
        return []

    def files(self, warn: Callable[[str], None]) -> Iterator[tuple[str, bytes]]:
        for path, is_folder in self._paths:
            if is_folder:
                for misnamed, meant in _misnamed(path):
                    warn(f"{misnamed}: is not read; name it {meant}")
                found = (self._in_folder(path, name) for name in FOLDER_FILES)
                yield from filter(None, found)
            elif not any(_is_called(path, name) for name in COMPANIONS) or not os.path.exists(path):
                yield self._named(path)

    def companion(self, name: str) -> tuple[str, bytes] | None:
        for path, is_folder in reversed(self._paths):
            if is_folder and (found := self._in_folder(path, name)):
                return found
            if not is_folder and _is_called(path, name):
                return self._named(path)
        return None

    def parse(self, path: str, data: bytes, warn: Callable[[str], None]) -> list[Definition]:
        # Each parser is imported only for a file of its own: a job's launch waits for this.
        if _is_xml(path, data):
            from secureio.config.hadoop_xml import parse_xml

            return parse_xml(path, data, read=self._read, warn=warn)
        from secureio.config.toml import parse_toml

        return parse_toml(path, data)

    def _read(self, path: str) -> bytes | None:
        return read_file(path, root_only=self._root_only)

    def _named(self, path: str) -> tuple[str, bytes]:
        data = self._read(path)
        if data is None:
            raise ConfigError(f"{path}: does not exist")
        return path, data

    def _in_folder(self, folder: str, name: str) -> tuple[str, bytes] | None:
        path = os.path.join(folder, name)
        data = self._read(path)
        if data is None and os.path.islink(path):
            raise ConfigError(f"{path}: is a link to a file that does not exist")
        return None if data is None else (path, data)


def _is_called(path: str, name: str) -> bool:
    """Also for a copy that is being tried out, such as lsb.hosts.new."""
    return name in os.path.basename(path).lower()


def _misnamed(folder: str) -> Iterator[tuple[str, str]]:
    """Files whose case or extension was changed on another system, each with the name that it needs."""
    try:
        names = os.listdir(folder)
    except OSError:  # its files may still be readable
        return
    for name in sorted(names):
        meant = name.lower().removesuffix(".txt")
        if meant in (*FOLDER_FILES, *COMPANIONS) and meant not in names:
            yield os.path.join(folder, name), meant


def _absolute(path: str) -> str:
    """Companions are read later, perhaps from another working directory. `..` is left to the guard."""
    if not path or "\0" in path:
        raise ConfigError(f"{path!r} is not the path of a configuration file or folder")
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _is_xml(path: str, data: bytes) -> bool:
    extension = os.path.splitext(path)[1].lower()
    if extension in (".xml", ".toml"):
        return extension == ".xml"
    return decode_xml(data).text.lstrip().startswith("<")
