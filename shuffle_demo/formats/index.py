"""file.out.index: for each partition its offset, raw length and part length, then a CRC-32 of them all."""

import struct
import zlib
from collections.abc import Iterable

from shuffle_demo.formats.writable import FormatError

_ENTRY = struct.Struct(">qqq")
ENTRY_SIZE, _CHECKSUM_SIZE = _ENTRY.size, 8

MAX_PARTITIONS = 250_000  # the largest jobs have some tens of thousands of reducers
MAX_INDEX_SIZE = MAX_PARTITIONS * ENTRY_SIZE + _CHECKSUM_SIZE

Entry = tuple[int, int, int]  # offset, raw length, part length


class NoSuchPartition(LookupError):
    """The index is sound, but the job has fewer reducers."""


def encode_index(entries: Iterable[Entry]) -> bytes:
    """The contents of an index with these entries."""
    table = b"".join(_ENTRY.pack(*entry) for entry in entries)
    return table + zlib.crc32(table).to_bytes(_CHECKSUM_SIZE)


def check_index_size(size: int) -> None:
    """Raises `FormatError` if no index, or none within the limit, has this many bytes."""
    if size > MAX_INDEX_SIZE:
        raise FormatError(f"the index has {size} bytes, over the limit of {MAX_PARTITIONS} partitions")
    if size < ENTRY_SIZE or size % ENTRY_SIZE < _CHECKSUM_SIZE:
        raise FormatError(f"the index is cut short at {size} bytes")


def check_index(index: bytes | bytearray) -> None:
    """Like Hadoop, this overlooks a few stray bytes after the checksum."""
    size = len(index)
    check_index_size(size)
    end = size - size % ENTRY_SIZE
    if zlib.crc32(index[:end]).to_bytes(_CHECKSUM_SIZE) != index[end : end + _CHECKSUM_SIZE]:
        raise FormatError("the index fails its checksum")


def find_entry(
    index: bytes | bytearray, partition: int, data_size: int, first: int = 0, end: int | None = None
) -> Entry:
    """An entry that lies wholly inside the data file. `index` is checked, and holds `first` up to `end`."""
    count = first + len(index) // ENTRY_SIZE if end is None else end
    if not first <= partition < count:
        raise NoSuchPartition(f"reduce {partition} is out of range: the map has {count} partition(s)")
    offset, raw_length, part_length = entry = _ENTRY.unpack_from(index, (partition - first) * ENTRY_SIZE)
    if offset < 0 or raw_length < 0 or part_length < 0 or offset + part_length > data_size:
        raise FormatError(
            f"the index gives partition {partition} offset {offset}, length {part_length} and raw length "
            f"{raw_length}, but the data file has {data_size} bytes"
        )
    return entry
