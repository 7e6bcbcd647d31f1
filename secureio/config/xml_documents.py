"""Feeds XML files and their entities to expat: local files only, within one budget for them all."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple
from xml.parsers import expat

from secureio.config.decoding import Decoded, decode_xml
from secureio.config.definition import place
from secureio.config.errors import ConfigError
from secureio.config.files import MAX_SIZE
from secureio.config.pasted import retype_hint

MAX_DEPTH = 16  # of includes and entities; sites use one or two
MAX_FILES = 1000
MAX_ENTITIES = 1000

_DECLARATION = re.compile(r"\s*<\?xml\s[^>]*\?>")
_ENTITY_REFERENCE = re.compile(r"&([^\s&;#]+);")
_STAND_INS = 0xFDD0  # 32 code points that Unicode reserves for a program's internal use
_HINTS = {
    "no element found": "the file ends before its last element is closed",
    "undefined entity": "an entity that XML does not define, such as HTML's &nbsp;",
    "junk after document element": "text after the end of the root element",
    "not well-formed (invalid token)": "a character that is not allowed here (such as a bare & or <, an "
    "attribute without plain quotes, or -- in a comment)",
}


class _Open(NamedTuple):
    path: str
    decoded: Decoded
    parser: "expat.XMLParserType"
    entities: dict[str, str]


class Documents:
    """The stack of files being parsed, from a top-level file down to the current include or entity."""

    def __init__(self, read: Callable[[str], bytes | None]) -> None:
        self._read = read
        self._stack: list[_Open] = []
        self._files_left = MAX_FILES
        self._size_left = MAX_SIZE

    @property
    def current(self) -> _Open:
        return self._stack[-1]

    @property
    def place(self) -> str:
        return place(self.current.path, self.current.parser.CurrentLineNumber)

    def error(self, cause: str) -> ConfigError:
        return ConfigError(f"{self.place}: {cause}")

    def parse(self, path: str, data: bytes, parser: "expat.XMLParserType") -> None:
        """Runs a parser, which has the caller's element handlers, over a whole document."""
        parser.SetParamEntityParsing(expat.XML_PARAM_ENTITY_PARSING_ALWAYS)
        parser.ExternalEntityRefHandler = self._external_entity
        parser.EntityDeclHandler = self._declare_entity
        parser.EndDoctypeDeclHandler = self._charge_for_entities
        parser.SkippedEntityHandler = self._undefined_entity
        self._feed(_Open(path, decode_xml(data), parser, {}), is_document=True)

    def fetch(self, reference: str, beside: str) -> tuple[str, bytes | None]:
        """The path that an include or entity names, and its bytes if it exists."""
        path = os.path.join(os.path.dirname(beside), self._local_path(reference))
        if any(os.path.normpath(path) == os.path.normpath(opened.path) for opened in self._stack):
            raise self.error(f"{path} includes itself")
        if len(self._stack) > MAX_DEPTH:
            raise self.error(f"includes and entities are nested more than {MAX_DEPTH} deep")
        self._files_left -= 1
        if self._files_left < 0:
            raise self.error(f"includes and entities name more than {MAX_FILES} files")
        try:
            return path, self._read(path)
        except ConfigError as error:
            raise self.error(str(error)) from error

    def _local_path(self, reference: str) -> str:
        url = re.fullmatch(r"file:(?://(?:localhost)?(?=/)|(?!//))(.*)", reference, re.IGNORECASE)
        if url:
            return self._unquoted(url[1])
        if re.match(r"[a-z][a-z0-9+.-]*://|jar:", reference, re.IGNORECASE):
            raise self.error(f"{reference!r} is not a local file; includes and entities are never fetched")
        return reference

    def _unquoted(self, text: str) -> str:
        from urllib.parse import unquote

        path = unquote(text)
        if "\0" in path:
            raise self.error(f"{text!r} is not a file name")
        return path

    def _feed(self, opened: _Open, *, is_document: bool) -> None:
        text = opened.decoded.text
        if is_document and not text.strip():
            raise ConfigError(f"{place(opened.path, 1)}: the file is empty; it needs <configuration/>")
        # The text is decoded already, so the declared encoding must not reach expat. Line numbers stay.
        if declaration := _DECLARATION.match(text):
            newlines = "\n" * declaration[0].count("\n") if is_document else ""
            text = newlines + text[declaration.end() :]
            if re.search(r"version\s*=\s*.1\.1", declaration[0]):
                text = _as_version_1_0(text)
        with self._entered(opened):
            self._charge(len(text))
            self._charge_for_entities()
            opened.parser.SetBase(opened.path.encode("utf-8", "replace").decode())
            opened.parser.Parse(text.encode("utf-8", "replace"), True)

    @contextlib.contextmanager
    def _entered(self, opened: _Open) -> Iterator[None]:
        self._stack.append(opened)
        try:
            yield
        except expat.ExpatError as error:
            cause = expat.ErrorString(error.code) or "not XML"
            line = "".join(opened.decoded.text.split("\n")[error.lineno - 1 : error.lineno])
            raise ConfigError(
                f"{place(opened.path, error.lineno)}: malformed XML at column {error.offset + 1}: "
                f"{_HINTS.get(cause, cause)}{retype_hint(line)}"
            ) from None
        finally:
            self._stack.pop()

    def _charge(self, size: int) -> None:
        self._size_left -= size
        if self._size_left < 0:
            raise self.error(f"includes and entities expand to more than {MAX_SIZE >> 20} MiB")

    def _external_entity(
        self, context: str | None, base: str | None, system_id: str | None, _: object
    ) -> int:
        reference = system_id or ""
        path, data = self.fetch(reference if ":" in reference else self._unquoted(reference), base or "")
        if data is None:
            raise self.error(f"the entity's file {path} does not exist")
        parser = self.current.parser.ExternalEntityParserCreate(context)
        self._feed(_Open(path, decode_xml(data), parser, self.current.entities), is_document=False)
        return 1

    def _declare_entity(self, name: str, is_parameter: bool, value: str | None, *_: object) -> None:
        entities = self.current.entities
        entities.setdefault(f"%{name}" if is_parameter else name, value or "")
        if len(entities) > MAX_ENTITIES:
            raise self.error(f"more than {MAX_ENTITIES} entities are declared")

    def _undefined_entity(self, name: str, _: bool) -> None:
        raise self.error(f"the entity &{name}; is not defined")

    def _charge_for_entities(self) -> None:
        """Works out what the current file's references would grow to, before expat expands any."""
        entities = self.current.entities

        @functools.cache
        def growth(text: str, depth: int) -> int:
            names = [name for name in _ENTITY_REFERENCE.findall(text) if name in entities]
            if names and depth >= MAX_DEPTH:
                raise self.error(f"entities form a cycle, or are nested more than {MAX_DEPTH} deep")
            return sum(len(entities[name]) + growth(entities[name], depth + 1) for name in names)

        if entities:
            self._charge(growth(self.current.decoded.text, 0))


def _as_version_1_0(text: str) -> str:
    """XML 1.1 has two more line ends, and references to control characters, which expat refuses."""

    def stand_in(match: re.Match[str]) -> str:
        code = int(match[1], 16) if match[1] else int(match[2] or 0)
        return chr(_STAND_INS + code) if 0 < code < 0x20 else match[0]

    text = re.sub("[\x85\u2028]", "\n", text)
    return re.sub(r"(?s)<!\[CDATA\[.*?(?:\]\]>|$)|&#(?:x0*([0-9a-fA-F]{1,2})|0*(\d\d?));", stand_in, text)


def restore_controls(text: str) -> str:
    return text if text.isascii() else text.translate({_STAND_INS + code: code for code in range(0x20)})
