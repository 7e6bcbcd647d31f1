"""Hadoop's reading of a text as a boolean, a number or a list. None means that it is not one."""

import re

_BLANKS = "".join(map(chr, range(0x21)))  # Java's trim: a no-break space stays


def trim(text: str) -> str:
    return text.strip(_BLANKS)


def to_bool(text: str) -> bool | None:
    return {"true": True, "false": False}.get(trim(text).lower())


def to_int(text: str) -> int | None:
    text = trim(text)
    if re.fullmatch(r"[-+]?\d{1,64}", text):
        return int(text)
    return int(text, 16) if re.fullmatch(r"-?0[xX][0-9a-fA-F]{1,64}", text) else None


def to_float(text: str) -> float | None:
    text = trim(text)
    is_number = re.fullmatch(r"[-+]?(\d{1,64}(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?", text)
    return float(text) if is_number else None


def to_list(text: str) -> list[str]:
    items = [
        trim(line)
        for part in text.split(",")
        for line in [line for line in part.split("\n") if trim(line)] or [""]
    ]
    while items and not items[-1]:
        items.pop()
    return items
