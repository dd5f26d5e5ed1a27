"""What an HTTP reply says, and when to ask again."""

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
#: The Hub's RateLimit header: no requests remain, for `t` seconds.
_SPENT_QUOTA = re.compile(r";\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)")
_DENIALS: dict[int, tuple[type[StorageError], str, str]] = {
    401: (AuthenticationError, "{} needs valid credentials", "Pass them in storage_options."),
    403: (AccessDeniedError, "Access to {} is denied", "Check your rights, and whether the link has expired."),
    **dict.fromkeys((404, 410), (CheckpointNotFoundError, "{} does not exist", "Check the URL.")),
}
#: By the Hub's X-Error-Code header.
_HUB_ADVICE = {
    "GatedRepo": "The repository is gated: accept its terms on its page, with the account whose token is in HF_TOKEN.",
    "RevisionNotFound": "Check the branch, tag or commit after the @.",
}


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
        most = self._access.options.get("retries")
        if self._used > (DEFAULT_RETRIES if most is None else most) or failure.wait > _LONGEST_WAIT:
            raise StorageError(
                f"Gave up on {self._name}: {failure}. Check the network and the server, and try again."
            ) from None
        backoff = min(0.1 * 2**self._used, 10) * random.uniform(0.5, 1)
        if self._access.closed.wait(max(failure.wait, backoff)):
            raise closed(self._name) from None


def _wait(headers: Mapping[str, str]) -> float:
    """The seconds for which the server asks to be left alone."""
    if spent := _SPENT_QUOTA.search(headers.get("ratelimit", "")):
        return float(spent[1])
    text = headers.get("retry-after", "")
    try:
        return float(text) if text.isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
    except ValueError, OverflowError:
        return 0


def denial(status: int, name: str, advice: str | None = None) -> StorageError:
    """The error for a status that another try would not change."""
    kind, cause, usual = _DENIALS.get(
        status, (StorageError, "{} is refused by the server", "Check the URL and storage_options.")
    )
    return kind(f"{cause.format(name)} (HTTP {status}). {advice or usual}")


def refusal(reply: Reply, name: str) -> Exception:
    if reply.status in (408, 429) or reply.status >= 500:
        return Interrupted(f"the server answers HTTP {reply.status}", wait=_wait(reply.headers))
    return denial(reply.status, name, _HUB_ADVICE.get(reply.headers.get("x-error-code", "")))


def not_a_file(name: str) -> CheckpointNotFoundError:
    return CheckpointNotFoundError(f"{name} is a folder, where a file is needed. Pass the URL of a file.")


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
