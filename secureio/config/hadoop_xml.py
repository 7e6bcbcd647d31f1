"""Gives XML the meaning that Hadoop gives it, and warns where Hadoop would silently drop our settings."""

from collections.abc import Callable
from xml.parsers import expat

from secureio.config.decoding import undecodable
from secureio.config.definition import Definition, place
from secureio.config.keys import intended
from secureio.config.pasted import UNDECODED, retype_hint
from secureio.config.values import trim
from secureio.config.xml_documents import Documents, restore_controls

_TEXT_ELEMENTS = {"name", "value", "final", "source", "tag"}
_CASE_MATTERS = {"property", "name", "value", "final"}


def parse_xml(
    path: str, data: bytes, *, read: Callable[[str], bytes | None], warn: Callable[[str], None]
) -> list[Definition]:
    """The definitions of a file and of its includes, in order. `read` gives None for a missing file."""
    return _Reader(Documents(read), path, warn).parse(path, data)


def _local_name(name: str) -> str:
    return name.rpartition(":")[2]


class _Reader:
    """Reads one document. Like Hadoop, it goes by the order of tags and not by their nesting."""

    def __init__(self, documents: Documents, top: str, warn: Callable[[str], None]) -> None:
        self._documents = documents
        self._top = top
        self._warn = warn
        self._definitions: list[Definition] = []
        self._text: list[str] = []
        self._fields: dict[str, str] = {}
        self._origin: tuple[str, int | None] = (top, None)
        self._missing_include: str | None = None
        self._in_fallback = False
        self._undefined_name = ""  # the last <name>, until its </property>

    def parse(self, path: str, data: bytes) -> list[Definition]:
        parser = expat.ParserCreate("utf-8")
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.CharacterDataHandler = self._text.append
        self._documents.parse(path, data, parser)
        self._drop_stray_name()
        return self._definitions

    def _start(self, tag: str, given: dict[str, str]) -> None:
        tag = _local_name(tag)
        attributes = {_local_name(name): text for name, text in given.items() if not name.startswith("xmlns")}
        if tag == "property":
            self._drop_stray_name()
            self._fields = attributes
            self._note_origin()
        elif tag in _TEXT_ELEMENTS:
            self._text.clear()
            if tag == "name":
                self._drop_stray_name()
                self._note_origin()
        elif tag == "include" and "href" in attributes:
            self._include(attributes["href"])
        elif tag == "fallback":
            self._in_fallback = True
        elif tag.lower() in _CASE_MATTERS:
            self._warn(f"{self._documents.place}: <{tag}> is ignored, as in Hadoop; write <{tag.lower()}>")

    def _end(self, tag: str) -> None:
        tag = _local_name(tag)
        if tag in ("name", "value", "final"):
            text = "".join(self._text)
            if text or tag == "final":
                self._fields[tag] = trim(text) if tag == "name" else text
            if tag == "name":
                self._undefined_name = trim(text)
        elif tag == "include":
            if self._missing_include is not None and not self._in_fallback:
                raise self._documents.error(
                    f"the included file {self._missing_include} does not exist, and there is no fallback"
                )
            self._missing_include, self._in_fallback = None, False
        elif tag == "property" and "name" in self._fields:
            self._define()

    def _note_origin(self) -> None:
        current = self._documents.current
        self._origin = (current.path, current.parser.CurrentLineNumber)

    def _include(self, href: str) -> None:
        path, data = self._documents.fetch(href, beside=self._top)
        if data is None:
            self._missing_include = path
            if hint := retype_hint(href):  # a fallback would hide it
                self._warn(f"{self._documents.place}: the included file {path} does not exist{hint}")
        else:
            self._definitions += _Reader(self._documents, self._top, self._warn).parse(path, data)

    def _drop_stray_name(self) -> None:
        key, self._undefined_name = intended(self._undefined_name), ""
        if key:
            self._warn(f"{place(*self._origin)}: {key} is ignored, as in Hadoop: it needs its own <property>")

    def _define(self) -> None:
        self._undefined_name = ""
        if self._in_fallback and self._missing_include is None:
            return
        key, value, final = self._fields["name"], self._fields.get("value"), self._fields.get("final", "")
        definition = Definition(key, value and restore_controls(value), *self._origin, final=final == "true")
        decoded = self._documents.current.decoded
        if decoded.lossy and UNDECODED in key + (value or ""):
            if decoded.encoding == "utf-8":
                raise undecodable(definition.place, decoded.encoding)
            # Hadoop loads these, so they are an error only if the value is used.
            self._warn(str(undecodable(definition.place, decoded.encoding)))
        if final not in ("true", "false", "") and intended(key):
            self._warn(f"{definition.place}: {key} is not final: only exactly 'true' counts, not {final!r}")
        self._definitions.append(definition)
