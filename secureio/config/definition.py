"""What every format is parsed into: one key's value, and where it was written."""

from typing import NamedTuple


class Definition(NamedTuple):
    key: str
    value: str | None  # None defines nothing, but can still make the key final
    source: str  # a file, "-D" or "mapping"
    line: int | None = None
    final: bool = False

    @property
    def place(self) -> str:
        return place(self.source, self.line)


def place(source: str, line: int | None) -> str:
    return source if line is None else f"{source}, line {line}"
