"""protobuf's varints, for the places where a message is too large to hand to protobuf whole."""

from collections.abc import Iterator

LENGTH_DELIMITED = 2
#: By wire type, the bytes of a fixed-size value.
FIXED_WIDTH = {1: 8, 5: 4}


def varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """The number, and the position after it."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise ValueError("a varint is too long")


def text(field: bytes) -> str:
    """Bytes that are not UTF-8 stay distinct, as surrogates."""
    return field.decode(errors="surrogateescape")


def encode_varint(value: int) -> bytes:
    groups = bytearray()
    while value >= 0x80:
        groups.append(value & 0x7F | 0x80)
        value >>= 7
    groups.append(value)
    return bytes(groups)


def delimited(number: int, payload: bytes) -> bytes:
    """A field that holds bytes or a message."""
    return encode_varint(number << 3 | LENGTH_DELIMITED) + encode_varint(len(payload)) + payload


def fields(message: memoryview, wanted: int) -> Iterator[memoryview]:
    """Views of each length-delimited field with this number."""
    at = 0
    while at < len(message):
        tag, at = varint(message, at)
        if tag & 7 in FIXED_WIDTH:
            at += FIXED_WIDTH[tag & 7]
            continue
        value, at = varint(message, at)
        if tag & 7 == LENGTH_DELIMITED:
            at += value
            if tag >> 3 == wanted:
                yield message[at - value : at]
