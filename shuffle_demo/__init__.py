"""A MapReduce shuffle server that reads every spill through secureio, and a client for it."""

from shuffle_demo.client import FetchError, Segment, ShuffleClient
from shuffle_demo.formats.writable import FormatError

__all__ = ["FetchError", "FormatError", "Segment", "ShuffleClient"]
