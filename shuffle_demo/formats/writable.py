"""Hadoop's variable-length integers and blobs. No length is believed before its bytes have arrived."""

from typing import Protocol

_READ_STEP = 1 << 20
_ONE_BYTE = tuple(byte.to_bytes() for byte in range(256))  # a negative index gives the two's complement


class FormatError(ValueError):
    """Bytes that are not what their format says."""


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def encode_vlong(value: int) -> bytes:
    if -112 <= value <= 127:
        return _ONE_BYTE[value]
    magnitude, marker = (value, 0x90) if value > 0 else (~value, 0x88)
    if magnitude >> 63:
        raise ValueError(f"{value} does not fit in 64 bits")
    size = (magnitude.bit_length() + 7) >> 3
    return ((marker - size) << 8 * size | magnitude).to_bytes(size + 1)


def encode_blob(data: bytes) -> bytes:
    return encode_vlong(len(data)) + data


def read_exactly(stream: Readable, size: int) -> bytes:
    if size < 0:
        raise FormatError(f"a length is negative ({size})")
    pieces = []
    while size:
        piece = stream.read(min(size, _READ_STEP))
        if not piece:
            raise FormatError(f"the data ends {size} byte(s) early")
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def read_vlong(stream: Readable) -> int:
    first = int.from_bytes(read_exactly(stream, 1), signed=True)
    if first >= -112:
        return first
    negative = first < -120
    magnitude = int.from_bytes(read_exactly(stream, (-120 if negative else -112) - first), signed=False)
    if magnitude >> 63:
        raise FormatError("an integer does not fit in 64 bits")
    return ~magnitude if negative else magnitude


def read_blob(stream: Readable, max_size: int) -> bytes:
    size = read_vlong(stream)
    if size > max_size:
        raise FormatError(f"a field of {size} bytes is over the limit of {max_size}")
    return read_exactly(stream, size)
