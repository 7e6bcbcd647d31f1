"""Characters that web pages, word processors and input methods put in place of the plain ones."""

import unicodedata

_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212\u30fc"
_QUOTES = "\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u00ab\u00bb\u2039\u203a\u300c\u300d"
_PLAIN = str.maketrans(
    {
        **dict.fromkeys(_DASHES, "-"),
        **dict.fromkeys(_QUOTES, '"'),
        "\u3001": ",",
        "\u060c": ",",
        "\u3002": ".",
    }
)
_UNSEEN = {"Cc", "Cf", "Zl", "Zp", "Zs"}
UNDECODED = "\ufffd"


def _is_odd(character: str) -> bool:
    if character in " \t\r\n":
        return False
    return (
        unicodedata.category(character) in _UNSEEN
        or (ord(character) in _PLAIN and not character.isalpha())
        or "\uff01" <= character <= "\uff5e"  # full-width ASCII
        or "\ufe00" <= character <= "\ufe0f"  # variation selectors
        or character == UNDECODED
    )


def odd_character(text: str) -> str | None:
    """Names the first character that is invisible, or only looks like ASCII punctuation."""
    character = next(filter(_is_odd, text), None)
    if character is None:
        return None
    if character == UNDECODED:
        return "bytes that are not valid in the file's encoding"
    return f"U+{ord(character):04X} {unicodedata.name(character, 'CONTROL CHARACTER')}"


def retyped(text: str) -> str:
    """The text as it would be had someone typed what they saw."""
    if text.isascii():
        return text
    visible = "".join(character for character in text if unicodedata.category(character) != "Cf")
    return unicodedata.normalize("NFKC", visible).translate(_PLAIN)


def retype_hint(text: str) -> str:
    """A clause for the error about a line that did not parse, if pasting explains it."""
    odd = odd_character(text)
    return f"; the line holds {odd}, so retype it" if odd else ""
