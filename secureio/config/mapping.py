"""Flattens nested tables and Python values into the keys and texts that XML would give."""

import os
from collections.abc import Iterator, Mapping

from secureio.config.errors import ConfigError


def flatten(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def as_text(key: str, value: object, where: str) -> str:
    if not isinstance(value, list | tuple | set | frozenset):
        return _scalar(key, value, where)
    items = [_scalar(key, item, where) for item in value]
    if any("," in item for item in items):
        raise ConfigError(f"{where}: {key} has an item with a comma in it; give each item its own quotes")
    return ",".join(items)


def _scalar(key: str, value: object, where: str) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, str | int | float) or hasattr(value, "isoformat"):
        return str(value)
    raise ConfigError(f"{where}: {key} must be a text, number, boolean or a list of them, not {value!r}")
