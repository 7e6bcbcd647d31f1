"""Reads TOML, in which dotted, nested and quoted keys all name the same setting."""

import contextlib
import re
import tomllib

from secureio.config.decoding import decode_text, undecodable
from secureio.config.definition import Definition, place
from secureio.config.errors import ConfigError
from secureio.config.keys import canonical
from secureio.config.mapping import as_text, flatten
from secureio.config.pasted import UNDECODED, retype_hint

_HINTS = {"Invalid value": "invalid value: text needs plain quotes, and true and false are lower-case"}


def parse_toml(path: str, data: bytes) -> list[Definition]:
    text = decode_text(data, path)
    try:
        values = list(flatten(tomllib.loads(text)))
    except (ValueError, RecursionError) as error:
        raise _malformed(path, text, error) from None
    lines = _key_lines(text)
    definitions: dict[str, Definition] = {}
    for key, value in values:
        line = _line_of(key, lines)
        definition = Definition(key, as_text(key, value, place(path, line)), path, line)
        if UNDECODED in f"{key}{value}":  # after a # in quotes, which decode_text took for a comment
            raise undecodable(definition.place, "utf-8")
        earlier = definitions.setdefault(canonical(key), definition)
        if earlier.value != definition.value:
            raise ConfigError(
                f"{definition.place}: {key} is set twice, to {earlier.value!r} and {definition.value!r}"
            )
    return list(definitions.values())


def _malformed(path: str, text: str, error: Exception) -> ConfigError:
    if isinstance(error, RecursionError):
        return ConfigError(f"{path}: malformed TOML: it is nested too deeply")
    lines = text.rstrip("\n").split("\n")
    cause, _, position = str(error).partition(" (at ")
    found = re.match(r"line (\d+)", position)
    number = min(int(found[1]), len(lines)) if found else len(lines)
    cause = _HINTS.get(cause, cause[0].lower() + cause[1:])
    return ConfigError(f"{place(path, number)}: malformed TOML: {cause}{retype_hint(lines[number - 1])}")


def _key_lines(text: str) -> dict[str, int]:
    """Where each key is written. tomllib keeps no positions, so each line's key is parsed again."""
    lines: dict[str, int] = {}
    table = ""
    for number, line in enumerate(text.split("\n"), 1):
        header = re.match(r"\s*\[+([^\]]+)\]", line)
        name = header[1] if header else line.partition("=")[0] if "=" in line else ""
        with contextlib.suppress(ValueError, RecursionError):
            for key, _ in flatten(tomllib.loads(f"{name} = 0")):
                lines[key if header else table + key] = number
                table = f"{key}." if header else table
    return lines


def _line_of(key: str, lines: dict[str, int]) -> int | None:
    while key and key not in lines:  # inside an inline table
        key = key.rpartition(".")[0]
    return lines.get(key)
