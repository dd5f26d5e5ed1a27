"""What an HTTP reply says, and when to ask again."""

from __future__ import annotations

import random
import re
import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Protocol

from checkpoint_hub.model.errors import (
    AccessDeniedError,
    AuthenticationError,
    CheckpointNotFoundError,
    StorageError,
    closed,
)
from checkpoint_hub.storage.access import Access

DEFAULT_RETRIES = 5
DEFAULT_TIMEOUT = 20.0
_LONGEST_WAIT = 300.0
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


class Retries:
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


def refusal(reply: Reply, name: str) -> Exception:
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


def encoding_of(reply: Reply) -> str:
    return reply.headers.get("content-encoding", "").lower().replace("identity", "")


def length_of(reply: Reply) -> int | None:
    text = reply.headers.get("content-length", "")
    return int(text) if text.isdecimal() and not encoding_of(reply) else None


def content_range(reply: Reply) -> tuple[int, int, int | None]:
    """Start, stop and the file's size."""
    found = _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", "").strip())
    if not found:
        raise Interrupted("a partial reply does not say which bytes it holds", cost=2)
    return int(found[1]), int(found[2]) + 1, None if found[3] == "*" else int(found[3])
