"""One partition of file.out (an IFile): records, an end mark, and a CRC-32 of the stored bytes."""

import io
import zlib
from collections.abc import Iterable, Iterator, Sequence

from shuffle_demo.formats.index import encode_index
from shuffle_demo.formats.writable import FormatError, encode_vlong, read_blob, read_exactly, read_vlong

_END_MARK = b"\xff\xff"
_CHECKSUM_SIZE = 4
_MAX_RAW_LENGTH = 1 << 40  # a terabyte: far more than can be inflated in memory

Record = tuple[bytes, bytes]


def encode_segment(records: Iterable[Record]) -> bytes:
    fields = (encode_vlong(len(key)) + encode_vlong(len(value)) + key + value for key, value in records)
    plain = b"".join(fields) + _END_MARK
    return plain + zlib.crc32(plain).to_bytes(_CHECKSUM_SIZE)


def encode_spill(partitions: Sequence[Iterable[Record]]) -> tuple[bytes, bytes]:
    """The contents of file.out and of file.out.index."""
    segments = [encode_segment(records) for records in partitions]
    entries, offset = [], 0
    for segment in segments:
        entries.append((offset, len(segment) - _CHECKSUM_SIZE, len(segment)))
        offset += len(segment)
    return b"".join(segments), encode_index(entries)


def check_segment(segment: bytes) -> None:
    checksum = zlib.crc32(memoryview(segment)[:-_CHECKSUM_SIZE])
    if checksum.to_bytes(_CHECKSUM_SIZE) != segment[-_CHECKSUM_SIZE:]:
        raise FormatError("the segment fails its checksum")


def read_records(segment: bytes, raw_length: int, *, compressed: bool) -> Iterator[Record]:
    """The records of a checked segment. `compressed` means DefaultCodec, which is zlib."""
    stored = segment[:-_CHECKSUM_SIZE]
    plain = _inflate(stored, raw_length) if compressed else stored
    if len(plain) != raw_length:
        advice = "" if compressed else "; it may be compressed"
        raise FormatError(f"the segment does not hold the {raw_length} bytes that its header says{advice}")
    stream = io.BytesIO(plain)
    while (sizes := (read_vlong(stream), read_vlong(stream))) != (-1, -1):
        yield read_exactly(stream, sizes[0]), read_exactly(stream, sizes[1])


def text_of(field: bytes) -> bytes:
    """A key or value without the count that Hadoop's Text puts first. Other types come back as they are."""
    stream = io.BytesIO(field)
    try:
        text = read_blob(stream, len(field))
    except FormatError:
        return field
    return text if stream.tell() == len(field) else field


def _inflate(stored: bytes, raw_length: int) -> bytes:
    if not 0 <= raw_length <= _MAX_RAW_LENGTH:
        raise FormatError(f"the segment claims a raw length of {raw_length}")
    try:
        return zlib.decompressobj().decompress(stored, raw_length + 1)
    except zlib.error as error:
        raise FormatError(f"the segment is not compressed with DefaultCodec ({error})") from None
