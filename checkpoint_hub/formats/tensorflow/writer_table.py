"""Builds the table of a bundle's index, with TensorFlow's block size and restart interval."""

from collections.abc import Mapping

from checkpoint_hub.formats._common.wire import encode_varint
from checkpoint_hub.formats.signatures import TABLE_MAGIC
from checkpoint_hub.formats.tensorflow.table import FOOTER_SIZE, TRAILER, U32, masked
from checkpoint_hub.model.text import shared_length
from checkpoint_hub.storage.checksums import updater

_BLOCK_SIZE = 256 << 10
_RESTART_INTERVAL = 16


class _Block:
    def __init__(self, interval: int) -> None:
        self.entries, self.last_key = bytearray(), b""
        self._interval, self._count, self._restarts = interval, 0, [0]

    def add(self, key: bytes, value: bytes) -> None:
        restarts = self._count % self._interval == 0
        if restarts and self._count:
            self._restarts.append(len(self.entries))
        shared = 0 if restarts else shared_length(self.last_key, key)
        self.entries += b"".join(map(encode_varint, (shared, len(key) - shared, len(value)))) + key[shared:] + value
        self.last_key, self._count = key, self._count + 1

    def append_to(self, table: bytearray) -> bytes:
        """Returns the block's handle."""
        body = self.entries + b"".join(map(U32.pack, (*self._restarts, len(self._restarts))))
        handle = encode_varint(len(table)) + encode_varint(len(body))
        table += body + TRAILER.pack(0, masked(updater("crc32c")(body + b"\0", 0)))
        return handle


def _successor(key: bytes) -> bytes:
    """The shortest key that is no less."""
    at = len(key) - len(key.lstrip(b"\xff"))
    return key[:at] + bytes([key[at] + 1]) if at < len(key) else key


def table_of(items: Mapping[bytes, bytes]) -> bytes:
    table, index, block = bytearray(), _Block(1), _Block(_RESTART_INTERVAL)
    for key in sorted(items):
        if len(block.entries) >= _BLOCK_SIZE:
            index.add(block.last_key, block.append_to(table))
            block = _Block(_RESTART_INTERVAL)
        block.add(key, items[key])
    index.add(_successor(block.last_key), block.append_to(table))
    handles = _Block(1).append_to(table) + index.append_to(table)
    return bytes(table + handles.ljust(FOOTER_SIZE - len(TABLE_MAGIC), b"\0") + TABLE_MAGIC)
