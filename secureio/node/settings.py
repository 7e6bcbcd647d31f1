"""The node's name and directories, from the settings."""

import os

from secureio.config.config import Config
from secureio.config.errors import ConfigError


def node_name(config: Config) -> str:
    return (config.get("secureio.node.name") or "").strip() or os.uname().nodename.partition(".")[0]


def spool_dir(config: Config) -> str:
    key = "secureio.node.spool-dir"
    return _absolute(config, key, config.get_text(key) or "")


def paths(config: Config, key: str) -> list[str]:
    return list(dict.fromkeys(_absolute(config, key, path) for path in config.get_list(key)))


def origin(config: Config, key: str) -> str:
    """A key with where it was set, for messages."""
    return f"{key} ({config.source(key) or 'the default'})"


def _absolute(config: Config, key: str, path: str) -> str:
    if path.startswith("file:"):  # Hadoop takes its directories as URIs too
        path = path.removeprefix("file:").removeprefix("//")
    if not path.startswith("/") or "${" in path:
        raise ConfigError(f"{origin(config, key)}: {path!r} is not an absolute path")
    return "/" + "/".join(part for part in path.split("/") if part not in ("", "."))
