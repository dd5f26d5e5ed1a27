"""Range reads over a network, trusting nothing: every reply must say which bytes of which version it holds."""

from __future__ import annotations

import random
import re
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from email.utils import parsedate_to_datetime
from typing import NamedTuple, Protocol

from checkpoint_hub.model.errors import (
    AccessDeniedError,
    AuthenticationError,
    CheckpointNotFoundError,
    StorageError,
    changed,
    closed,
)
from checkpoint_hub.storage.access import Access
from checkpoint_hub.storage.blob import HEAD, KIB, PIECE, REMOTE, Blob, Fill, MemoryBlob, filler
from checkpoint_hub.storage.spool import spool

DEFAULT_RETRIES = 5
DEFAULT_TIMEOUT = 20.0
_LONGEST_WAIT = 300.0
_WITNESS = 4 * KIB
_CONTENT_RANGE = re.compile(r"bytes[ =](\d{1,20})-(\d{1,20})/(\d{1,20}|\*)")


class Interrupted(Exception):
    """A failure worth another try. `cost` is how many retries it uses up. Its text holds no URL."""

    def __init__(self, cause: str, *, wait: float = 0, cost: int = 1) -> None:
        super().__init__(cause)
        self.wait, self.cost = wait, cost


class Reply(Protocol):
    status: int
    #: Looked up by lower-case name.
    headers: Mapping[str, str]

    def readinto(self, buffer: memoryview) -> int:
        """Some of the body; 0 at its end. Raises `Interrupted`."""

    def close(self) -> None: ...


#: Sends a GET with this Range header, if any. Raises `Interrupted`.
Send = Callable[[str | None], Reply]


class _Identity(NamedTuple):
    size: int | None
    #: The ETag, or failing that Last-Modified, or failing that "".
    validator: str


class _Retries:
    """A bounded number of tries with no progress between them."""

    def __init__(self, name: str, access: Access) -> None:
        self._name, self._access, self._used = name, access, 0

    def after(self, failure: Interrupted) -> None:
        self._used += failure.cost
        if self._used > self._access.options.get("retries", DEFAULT_RETRIES) or failure.wait > _LONGEST_WAIT:
            raise StorageError(
                f"Gave up on {self._name}: {failure}. Check the network and the server, and try again."
            ) from None
        backoff = min(0.1 * 2**self._used, 10) * random.uniform(0.5, 1)
        if self._access.closed.wait(max(failure.wait, backoff)):
            raise closed(self._name) from None


def _retry_after(text: str) -> float:
    try:
        return float(text) if text.isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
    except ValueError:
        return 0


def _refusal(reply: Reply, name: str) -> Exception:
    status = reply.status
    if status == 401:
        return AuthenticationError(f"{name} needs valid credentials (HTTP 401). Pass them in storage_options.")
    if status == 403:
        return AccessDeniedError(
            f"Access to {name} is denied (HTTP 403). Check your rights, and whether the link has expired."
        )
    if status in (404, 410):
        return CheckpointNotFoundError(f"{name} does not exist (HTTP {status}). Check the URL.")
    if status in (408, 429) or status >= 500:
        return Interrupted(f"the server answers HTTP {status}", wait=_retry_after(reply.headers.get("retry-after", "")))
    return StorageError(f"{name}: the server answers HTTP {status}. Check the URL and storage_options.")


def _encoding(reply: Reply) -> str:
    return reply.headers.get("content-encoding", "").lower().replace("identity", "")


def _length(reply: Reply) -> int | None:
    text = reply.headers.get("content-length", "")
    return int(text) if text.isdecimal() and not _encoding(reply) else None


def _content_range(reply: Reply) -> tuple[int, int, int | None]:
    """Start, stop and the file's size."""
    found = _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", "").strip())
    if not found:
        raise Interrupted("a partial reply does not say which bytes it holds", cost=2)
    return int(found[1]), int(found[2]) + 1, None if found[3] == "*" else int(found[3])


class RemoteBlob(Blob):
    profile = REMOTE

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
                raise _refusal(reply, self.name)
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
        elif reply.status == 206 and not _encoding(reply):
            size = _content_range(reply)[2]
        else:
            size = _length(reply)
        seen = _Identity(size, tag or reply.headers.get("last-modified", ""))
        first = self._identity = self._identity or seen
        if seen.validator != first.validator or len({seen.size, first.size} - {None}) > 1:
            raise changed(self.name)
        if reply.status == 200 or size is None:
            self._serves_ranges = False

    def _first_reply(self, size: int) -> Reply:
        retries = _Retries(self.name, self._access)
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
            retries = _Retries(self.name, self._access)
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
        chunks = self._gunzip(reply) if _encoding(reply) else self._body(reply)
        length = _length(reply)
        if length is not None and length <= HEAD:
            return MemoryBlob(b"".join(map(bytes, chunks)), self.name)
        return spool(chunks, self._access, self.name, length)

    def _body(self, reply: Reply) -> Iterator[memoryview]:
        buffer = memoryview(bytearray(PIECE))
        while count := reply.readinto(buffer):
            self._access.bytes_fetched += count
            yield buffer[:count]

    def _gunzip(self, reply: Reply) -> Iterator[memoryview]:
        if _encoding(reply) not in ("gzip", "x-gzip"):
            raise StorageError(
                f"{self.name}: the server insists on Content-Encoding {_encoding(reply)!r}. Download the file first."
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
        retries = _Retries(blob.name, blob._access)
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
        start, stop, _ = _content_range(reply)
        if (_length(reply) or 0) > stop - start:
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
