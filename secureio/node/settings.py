"""The node's name and directories, from the settings."""

import os

from secureio.config.config import Config

SPOOL_DIR = "secureio.node.spool-dir"
LOCAL_DIRS = "yarn.nodemanager.local-dirs"


def node_name(config: Config) -> str:
    return config.get_text("secureio.node.name") or os.uname().nodename.partition(".")[0]


def spool_dir(config: Config) -> str:
    return _absolute(config, SPOOL_DIR, config.get_text(SPOOL_DIR))


def local_dirs(config: Config) -> list[str]:
    directories = paths(config, LOCAL_DIRS)
    if not directories:
        raise config.invalid(LOCAL_DIRS, "must name a directory")
    return directories


def paths(config: Config, key: str) -> list[str]:
    return list(dict.fromkeys(_absolute(config, key, path) for path in config.get_list(key)))


def origin(config: Config, key: str) -> str:
    """A key with where it was set, for messages."""
    return f"{key} ({config.source(key) or 'the default'})"


def _absolute(config: Config, key: str, path: str) -> str:
    if path.startswith("file:"):  # Hadoop takes its directories as URIs too
        path = path.removeprefix("file:").removeprefix("//")
    if not path.startswith("/"):
        raise config.invalid(key, f"{path!r} is not an absolute path")
    return "/" + "/".join(part for part in path.split("/") if part not in ("", "."))
