"""One row of the catalog of settings."""

from typing import NamedTuple


class Setting(NamedTuple):
    key: str
    default: str | None  # as an operator would type it; may hold ${variables}
    meaning: str
