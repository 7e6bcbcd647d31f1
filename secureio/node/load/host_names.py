"""How closely a HOST_NAME entry fits a node."""

import enum
import re

MAX_WILDCARDS = 4  # ranges too; each multiplies the ways to match a name

_SPECIAL = re.compile(r"(\*|\[[^\]]*\])")
_RANGE = re.compile(r"(\d{1,9})(?:[-:](\d{1,9}))?", re.ASCII)


class Fit(enum.IntEnum):
    NONE = 0
    DEFAULT = 1
    PATTERN = 2
    NAME = 3


def fit(entry: str, node: str) -> Fit:
    """An entry is a name, `default`, a pattern such as `gpu*` or `n[01-16,20]`, or several, `~` excluding."""
    words = entry.lower().split()
    if not words:
        raise ValueError("the row names no host")
    fits = [(word.startswith("~"), _fit(word.removeprefix("~"), node.lower())) for word in words]
    if any(excluded and how for excluded, how in fits):
        return Fit.NONE
    return max(how for _, how in fits)


def _fit(word: str, node: str) -> Fit:
    if word == "default":
        return Fit.DEFAULT
    if not ("." in word and "." in node):  # a short name stands for its full one
        word, node = word.partition(".")[0], node.partition(".")[0]
    parts = _SPECIAL.split(word)
    if len(parts) > 2 * MAX_WILDCARDS + 1 or not re.fullmatch(r"[\w./-]*", "".join(parts[::2])):
        raise ValueError(f"{word!r} is not a host name, or a pattern such as gpu* or n[01-16]")
    ends = {0}  # how much of the node's name the parts so far can cover
    for part in parts:
        ends = _advance(part, node, ends)
    if len(node) not in ends:
        return Fit.NONE
    return Fit.NAME if len(parts) == 1 else Fit.PATTERN


def _advance(part: str, node: str, starts: set[int]) -> set[int]:
    if part == "*":
        return set(range(min(starts), len(node) + 1)) if starts else set()
    if not part.startswith("["):
        return {start + len(part) for start in starts if node.startswith(part, start)}
    ranges = [_range(text) for text in part[1:-1].split(",")]
    return {
        end
        for start in starts
        for end in range(start + 1, len(node) + 1)
        if (digits := node[start:end]).isdecimal()
        for numbers, width in ranges
        if int(digits) in numbers and digits == str(int(digits)).zfill(width)
    }


def _range(text: str) -> tuple[range, int]:
    match = _RANGE.fullmatch(text)
    if match is None:
        raise ValueError(f"[{text}] is not a range of numbers such as [01-16]")
    return range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])
