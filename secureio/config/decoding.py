"""Turns a file's bytes into text, however an editor saved them. No value is ever guessed at."""

import codecs
import re
from typing import NamedTuple

from secureio.config.definition import place
from secureio.config.errors import ConfigError
from secureio.config.pasted import UNDECODED

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
# Without a mark, the zero bytes around a first ASCII character tell the width and the order.
_ZERO_PATTERNS = {"x000": "utf-32-le", "000x": "utf-32-be", "x0": "utf-16-le", "0x": "utf-16-be"}
_EBCDIC_START = "<?xm".encode("cp037")
_DECLARED_ENCODING = r"""\s*<\?xml\s[^>]*?encoding\s*=\s*["']([\w.:+-]+)["']"""
_JAVA_NAMES = {
    "windows-31j": "cp932",
    "gb2312": "gbk",  # files that say GB2312 often hold its superset
    "mswin-936": "gbk",
    "macroman": "mac-roman",
}


class Decoded(NamedTuple):
    text: str
    encoding: str
    lossy: bool  # some bytes were not valid, and became UNDECODED


def decode_text(data: bytes, path: str) -> str:
    """Decodes a file whose comments start with `#`. Only they may be in some legacy encoding."""
    text, encoding, lossy = _decode(data, _unicode_encoding(data) or "utf-8")
    if lossy:
        for number, line in enumerate(text.split("\n"), 1):
            if UNDECODED in line.partition("#")[0]:
                raise undecodable(place(path, number), encoding)
    return text


def decode_xml(data: bytes) -> Decoded:
    """A byte-order mark beats the declaration, which editors leave as it was when they convert a file."""
    if data.startswith(_EBCDIC_START):
        decoded = _decode(data, _declared_encoding(data, "cp037") or "cp037")
        return decoded._replace(text=decoded.text.replace("\x85", "\n"))
    return _decode(data, _unicode_encoding(data) or _declared_encoding(data, "ascii") or "utf-8")


def undecodable(where: str, encoding: str) -> ConfigError:
    return ConfigError(f"{where}: the text is not valid {encoding.upper()}; save the file as UTF-8")


def _decode(data: bytes, encoding: str) -> Decoded:
    try:
        text, lossy = data.decode(encoding), False
    except UnicodeError:
        text, lossy = data.decode(encoding, "replace"), True
    text = text.lstrip("\ufeff").rstrip("\x1a")  # DOS tools end a file with Ctrl-Z
    return Decoded(text.replace("\r\n", "\n").replace("\r", "\n"), encoding, lossy)


def _unicode_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    pattern = "".join("x" if byte else "0" for byte in data[:4])
    return _ZERO_PATTERNS.get(pattern) or _ZERO_PATTERNS.get(pattern[:2])


def _declared_encoding(data: bytes, family: str) -> str | None:
    declaration = re.match(_DECLARED_ENCODING, data[:1024].decode(family, "replace"), re.ASCII)
    if declaration is None:
        return None
    name = declaration[1].lower().removeprefix("x-")
    numbered = re.fullmatch(r"(?:windows|ms|ibm|cp)-?0*(\d+)", name)
    for candidate in (_JAVA_NAMES.get(name, name), f"cp{numbered[1]:0>3}" if numbered else name):
        try:
            readable = data[: declaration.end()].decode(candidate, "replace") == declaration[0]
        except (LookupError, UnicodeError):
            continue
        return candidate if readable else None  # such as "UTF-16" on a file that was saved as UTF-8
    return family  # Java knows a few encodings that Python does not; their plain characters still read
