"""What the guard raises. Every refusal is made by `refusal`, so none escapes the audit trail."""

import enum
import errno
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, final

logger = logging.getLogger("secureio")
logger.addHandler(logging.NullHandler())


class Reason(enum.Enum):
    NAME = "NAME"
    ESCAPE = "ESCAPE"
    SYMLINK = "SYMLINK"
    MOUNT = "MOUNT"
    TYPE = "TYPE"
    OWNER = "OWNER"
    GROUP = "GROUP"
    MODE = "MODE"
    HARDLINK = "HARDLINK"
    ANCESTOR = "ANCESTOR"
    SIZE = "SIZE"
    TENANT = "TENANT"


@final
class Refused(PermissionError):
    """A check failed. Branch on `reason`; the text is for people, and safe to print."""

    def __init__(
        self, reason: Reason, filename: str, message: str, expected: Any = None, actual: Any = None
    ) -> None:
        super().__init__(errno.EACCES, message, filename)
        self.reason = reason
        self.expected = expected
        self.actual = actual

    def __str__(self) -> str:
        return str(self.strerror)

    def __reduce__(self) -> tuple[Any, ...]:
        return Refused, (self.reason, self.filename, self.strerror), vars(self)


@final
class IncompleteRemoval(OSError):
    """`rmtree` removed what it could. `failures` has the first errors, and `count` counts them all."""

    def __init__(self, filename: str, failures: Sequence[OSError], count: int) -> None:
        super().__init__(failures[0].errno, failures[0].strerror, filename)
        self.failures = tuple(failures)
        self.count = count

    def __str__(self) -> str:
        others = f" (and {self.count - 1} more)" if self.count > 1 else ""
        return f"Could not remove all of {self.filename!r}: {self.failures[0]}{others}"

    def __reduce__(self) -> tuple[Any, ...]:
        return IncompleteRemoval, (self.filename, self.failures, self.count), vars(self)


@final
class MissingExtra(ImportError):
    """A feature needs packages that the base install leaves out."""

    def __init__(self, extra: str, feature: str) -> None:
        super().__init__(f"{feature} needs the '{extra}' extra: install secureio[{extra}]")
        self.extra = extra
        self.feature = feature

    def __reduce__(self) -> tuple[Any, ...]:
        return MissingExtra, (self.extra, self.feature), vars(self)


def printable(text: str | bytes) -> str:
    """Escapes whatever could forge a log line or drive a terminal, and bytes that are not text."""
    if isinstance(text, bytes):
        text = text.decode("utf-8", "surrogateescape")
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escaped(char) for char in text)


def _escaped(char: str) -> str:
    if "\udc80" <= char <= "\udcff":
        return f"\\x{ord(char) - 0xDC00:02x}"
    return char.encode("unicode_escape").decode("ascii")


def refusal(reason: Reason, filename: str, message: str, expected: Any = None, actual: Any = None) -> Refused:
    """Audits and logs a refusal, and returns it for the caller to raise."""
    message = printable(message)
    sys.audit("secureio.refused", reason, filename, expected, actual)
    logger.warning("refused (%s): %s", reason.name, message, extra={"refusal": reason})
    return Refused(reason, filename, message, expected, actual)


def blame(error: OSError, filename: str) -> OSError:
    """Makes an ordinary error name the caller's path, not the one component that the kernel was given."""
    if not isinstance(error, Refused | IncompleteRemoval):
        error.filename = filename
        del error.filename2
    return error


@contextmanager
def blaming(filename: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        blame(error, filename)
        raise
