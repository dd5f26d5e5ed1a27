"""Range reads over a network, trusting nothing: every reply must say which bytes of which version it holds."""

import re
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from checkpoint_hub.model.errors import (
    StorageError,
    changed,
    closed,
)
from checkpoint_hub.storage.access import Access
from checkpoint_hub.storage.blob import HEAD, KIB, PIECE, STREAMED, Blob, Fill, MemoryBlob, filler
from checkpoint_hub.storage.replies import (
    Interrupted,
    Reply,
    Retries,
    Send,
    content_range,
    encoding_of,
    length_of,
    refusal,
)
from checkpoint_hub.storage.spool import spool

_WITNESS = 4 * KIB


class _Identity(NamedTuple):
    size: int | None
    #: The ETag, or failing that Last-Modified, or failing that "".
    validator: str


class RemoteBlob(Blob):
    profile = STREAMED

    def __init__(self, send: Send, access: Access, name: str) -> None:
        self.name, self._send, self._access = name, send, access
        self._identity: _Identity | None = None
        self._serves_ranges = True
        #: The whole file, where the server will not send parts of it.
        self._copy: Blob | None = None
        self._head = self._witness = b""
        self._lock = threading.RLock()

    def _ask(self, byte_range: str | None) -> Reply:
        """A reply with a body, from the version first seen."""
        if self._access.closed.is_set():
            raise closed(self.name)
        reply = self._send(byte_range)
        try:
            if reply.status not in (200, 206, 416):
                raise refusal(reply, self.name)
            self._identify(reply)
        except BaseException:
            reply.close()
            raise
        return reply

    def _identify(self, reply: Reply) -> None:
        # Servers mark the ETag of a body that they compress on the way.
        tag = re.sub(r'^W/|-gzip(?="$)', "", reply.headers.get("etag", ""))
        if reply.status == 416:  # Asked from byte 0, only an empty file has no such range.
            size: int | None = 0
        elif reply.status == 206 and not encoding_of(reply):
            size = content_range(reply)[2]
        else:
            size = length_of(reply)
        seen = _Identity(size, tag or reply.headers.get("last-modified", ""))
        first = self._identity = self._identity or seen
        if seen.validator != first.validator or len({seen.size, first.size} - {None}) > 1:
            raise changed(self.name)
        if reply.status == 200 or size is None:
            self._serves_ranges = False

    def _first_reply(self, size: int) -> Reply:
        retries = Retries(self.name, self._access)
        while True:
            try:
                return self._ask(f"bytes=0-{size - 1}")
            except Interrupted as failure:
                retries.after(failure)

    def revalidate(self) -> tuple[int | None, str]:
        with self._lock:
            if self._identity is None:
                self._first_reply(1).close()
            assert self._identity is not None
            return self._identity

    def _connect(self, head: int = 1) -> int:
        """The size. The first call learns it from a ranged GET, since signed links refuse HEAD."""
        if self._identity is None or self._identity.size is None or not self._serves_ranges:
            with self._lock:
                reply = self._first_reply(head) if self._identity is None else None
                if not self._serves_ranges:
                    return self._whole(reply).size
                if reply:
                    self._keep_head(reply, head)
        assert self._identity is not None
        return self._identity.size or 0

    def _keep_head(self, reply: Reply, count: int) -> None:
        assert self._identity is not None
        size = self._identity.size or 0
        head = bytearray(min(count, size))
        with closing(_Transfer(self, 0, len(head), reply)) as transfer:
            filler(transfer.read_some, self.name)((memoryview(head),))
        self._head = bytes(head)
        if not self._identity.validator and size > len(head):
            self._witness = self._last_bytes()

    def _last_bytes(self) -> bytes:
        return self.read(max(self.size - _WITNESS, 0), min(self.size, _WITNESS))

    def _whole(self, reply: Reply | None = None) -> Blob:
        """Download everything, once, starting with `reply` if it has the whole file."""
        with self._lock:
            if reply and (self._copy or reply.status != 200):
                reply.close()
                reply = None
            retries = Retries(self.name, self._access)
            while self._copy is None:
                try:
                    with closing(reply or self._ask(None)) as body:
                        copy = self._download(body)
                    assert self._identity is not None
                    if self._identity.size not in (None, copy.size):
                        raise Interrupted("the download has the wrong length")
                    self._copy = copy
                except Interrupted as failure:
                    reply = None
                    retries.after(failure)
            return self._copy

    def _download(self, reply: Reply) -> Blob:
        if reply.status != 200:
            raise Interrupted("the server sends a part when asked for the whole file", cost=2)
        chunks = self._gunzip(reply) if encoding_of(reply) else self._body(reply)
        length = length_of(reply)
        if length is not None and length <= HEAD:
            return MemoryBlob(b"".join(map(bytes, chunks)), self.name)
        return spool(chunks, self._access, self.name, length)

    def _body(self, reply: Reply) -> Iterator[memoryview]:
        buffer = memoryview(bytearray(PIECE))
        while count := reply.readinto(buffer):
            self._access.bytes_fetched += count
            yield buffer[:count]

    def _gunzip(self, reply: Reply) -> Iterator[memoryview]:
        if encoding_of(reply) not in ("gzip", "x-gzip"):
            raise StorageError(
                f"{self.name}: the server insists on Content-Encoding {encoding_of(reply)!r}. Download the file first."
            )
        inflater, received, produced = zlib.decompressobj(zlib.MAX_WBITS | 16), 0, 0
        try:
            for chunk in self._body(reply):
                received += len(chunk)
                pending: bytes | memoryview = chunk
                while data := inflater.decompress(pending, PIECE):
                    pending, produced = inflater.unconsumed_tail, produced + len(data)
                    self._access.limits.check_expansion(produced, received, self.name, "its gzip encoding")
                    yield memoryview(data)
        except zlib.error:
            raise Interrupted("its gzip encoding is damaged") from None
        if not inflater.eof or inflater.unused_data:
            raise Interrupted("its gzip encoding is incomplete")

    @property
    def size(self) -> int:
        return self._connect()

    @property
    def version(self) -> str:
        return f"{self.size}:{self.revalidate()[1] or zlib.crc32(self._witness)}"

    def head(self) -> bytes:
        self._connect(HEAD)
        return super().head()

    @contextmanager
    def stream(self, offset: int, size: int) -> Iterator[Fill]:
        self._connect()
        with closing(_Transfer(self, offset, offset + size)) as transfer:
            yield filler(transfer.read_some, self.name)

    def confirm(self, thorough: bool = False) -> None:
        # With no validator from the server, the file's last bytes stand in for one.
        if self._witness and self._copy is None and self._last_bytes() != self._witness:
            raise changed(self.name)


class _Transfer:
    """One range, over as many requests as it takes."""

    def __init__(self, blob: RemoteBlob, start: int, stop: int, reply: Reply | None = None) -> None:
        self._blob, self._position, self._stop, self._reply = blob, start, stop, reply
        #: Where the reply in hand ends, once it has been checked.
        self._reply_stop: int | None = None

    def read_some(self, buffer: memoryview) -> int:
        blob = self._blob
        retries = Retries(blob.name, blob._access)
        while True:
            try:
                count = self._read(buffer)
            except Interrupted as failure:
                self.close()
                retries.after(failure)
            else:
                self._position += count
                return count

    def _read(self, buffer: memoryview) -> int:
        blob = self._blob
        if blob._access.closed.is_set():
            raise closed(blob.name)
        if known := blob._head[self._position : self._position + len(buffer)]:
            buffer[: len(known)] = known
            return len(known)
        if self._reply_stop is None:
            if self._reply is None and blob._serves_ranges:
                self._reply = blob._ask(f"bytes={self._position}-{self._stop - 1}")
            if self._reply is None or not blob._serves_ranges:
                reply, self._reply = self._reply, None
                blob._whole(reply).read_into(self._position, buffer)
                return len(buffer)
            self._reply_stop = self._place(self._reply)
        assert self._reply is not None
        count = self._receive(self._reply, buffer[: min(self._reply_stop - self._position, PIECE)])
        if self._position + count == self._reply_stop:
            if self._reply.readinto(memoryview(bytearray(1))):
                raise self._contradiction()
            self.close()
        return count

    def _place(self, reply: Reply) -> int:
        """Move to our position in the reply, wherever it starts, and say where it stops."""
        start, stop, _ = content_range(reply)
        if (length_of(reply) or 0) > stop - start:
            raise self._contradiction()
        if not start <= self._position < stop:
            raise Interrupted("the server sends other bytes than those asked for", cost=2)
        while start < self._position:
            start += self._receive(reply, memoryview(bytearray(min(self._position - start, PIECE))))
        return stop

    def _receive(self, reply: Reply, buffer: memoryview) -> int:
        count = reply.readinto(buffer)
        if not count:
            raise Interrupted("the connection closes early")
        self._blob._access.bytes_fetched += count
        return count

    def _contradiction(self) -> StorageError:
        return StorageError(
            f"{self._blob.name}: the server sends more bytes than the range it names. Download the file first."
        )

    def close(self) -> None:
        if self._reply:
            self._reply.close()
        self._reply = self._reply_stop = None
