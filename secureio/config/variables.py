"""Expands ${name} exactly as Hadoop does, oddities included, so that both read one file alike."""

import os
import pwd
import re
from collections.abc import Callable

from secureio.config.errors import ConfigError

MAX_REPLACEMENTS = 19  # Hadoop's limit
REFERENCE = re.compile(r"\$\{([^}$ ]+)\}")

_FIXED_PROPERTIES = {"java.io.tmpdir": "/tmp", "file.separator": "/", "path.separator": ":"}


def expand(text: str, setting: Callable[[str], str | None]) -> str:
    """Replaces references from the left, and stops at the first that has no value."""
    expanded = text
    for _ in range(MAX_REPLACEMENTS + 1):
        reference = REFERENCE.search(expanded)
        if reference is None:
            return expanded
        name = reference[1]
        value = _from_environment(name[4:]) if name.startswith("env.") else _java_property(name)
        if value is None:
            value = setting(name)
        if value is None:
            return expanded
        if reference[0] in value:
            return text
        expanded = expanded[: reference.start()] + value + expanded[reference.end() :]
    raise ConfigError(f"its variables form a cycle, or need more than {MAX_REPLACEMENTS} replacements")


def _from_environment(expression: str) -> str | None:
    name, dash, default = expression.partition("-")
    if not dash:
        return os.environ.get(name)
    if name.endswith(":"):
        return os.environ.get(name[:-1]) or default
    return os.environ.get(name, default)


def _java_property(name: str) -> str | None:
    if name not in ("user.name", "user.home"):
        return _FIXED_PROPERTIES.get(name)
    try:
        account = pwd.getpwuid(os.getuid())
    except KeyError:
        return str(os.getuid()) if name == "user.name" else None
    return account.pw_name if name == "user.name" else account.pw_dir
