"""One thing that the doctor has to say."""

import enum
from typing import NamedTuple


class Level(enum.StrEnum):
    ERROR = "error"  # a setting cannot be used
    PROBLEM = "problem"  # settings contradict each other, or do not do what they seem to
    NOTE = "note"


class Finding(NamedTuple):
    level: Level
    code: str
    message: str
    fix: str = ""
