"""What the files of one open checkpoint share: options, a count of bytes, and everything to close."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from checkpoint_hub.model.limits import Limits
from checkpoint_hub.storage.blob import Blob

if TYPE_CHECKING:
    from checkpoint_hub.storage.cache import Cache


@dataclass(eq=False, repr=False)
class Access:
    options: Mapping[str, Any] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    verify: bool = True
    progress: bool | None = None
    cache: Cache | None = None
    bytes_fetched: int = 0
    held_descriptors: int = 0
    closed: threading.Event = field(default_factory=threading.Event)
    _closers: list[Callable[[], None]] = field(default_factory=list)

    def own[AnyBlob: Blob](self, blob: AnyBlob) -> AnyBlob:
        self.on_close(blob.close)
        return blob

    def on_close(self, closer: Callable[[], None]) -> None:
        self._closers.append(closer)

    def close(self) -> None:
        self.closed.set()
        while self._closers:
            self._closers.pop()()
