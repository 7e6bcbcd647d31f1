"""The demo's input."""

import codecs
import logging

_MAX_SIZE = 64 << 20  # the demo keeps all of it in memory
_BYTE_ORDER_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)

BUILT_IN = """\
A map task sorts its output and writes it to a spill file on the local disk.
The file belongs to the user who submitted the job, and so does the directory.
A reducer on another machine asks the shuffle server for its part of the file.
The server can read the files of every user, so it must not take a name on trust.
The user may have put a link in place of the file, or a pipe that never ends.
So the server opens the file first, and then it judges what it has opened.
It checks the type, the owner and the number of links on the open descriptor.
Only then does it send the bytes, from that same descriptor, to the reducer.
"""


def read_text(path: str) -> str:
    with open(path, "rb") as file:  # the caller's own choice, which may be a link or a pipe
        data = file.read(_MAX_SIZE + 1)
    if len(data) > _MAX_SIZE:
        raise ValueError(f"{path} is over the demo's limit of {_MAX_SIZE >> 20} MiB")
    encoding = next((name for marks, name in _BYTE_ORDER_MARKS if data.startswith(marks)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        logging.getLogger("shuffle_demo").warning("%s is not Unicode: reading it as Windows-1252", path)
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise ValueError(f"{path} is not text, or is UTF-16 without a byte order mark: save it as UTF-8")
    return text
