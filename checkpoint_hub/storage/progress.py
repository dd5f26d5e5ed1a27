"""A progress bar that appears only for long work, and only where a person is watching."""

import sys
import threading
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Self

_QUIET_SECONDS = 1.0


def _watched() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def _bar_class() -> Any:
    # In a notebook that has no widgets, importing tqdm.auto prints a warning.
    tqdm = import_module("tqdm.auto" if find_spec("ipywidgets") else "tqdm").tqdm
    # tqdm's monitor thread would outlive the bar.
    bar: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    # Its usual lock is one of multiprocessing's, which fixes the start method and may start a process that stays.
    bar.set_lock(threading.RLock())
    return bar


class Progress:
    """`show` is True for always, False for never, and None for terminals and notebooks."""

    def __init__(self, show: bool | None, title: str, total: Callable[[], int | None]) -> None:
        self._enabled = _watched() if show is None else show
        self._due = time.monotonic() + (0 if show else _QUIET_SECONDS)
        self._title, self._total, self._done = title[-40:], total, 0
        self._lock = threading.Lock()
        self._bar: Any = None

    def advance(self, count: int) -> None:
        if not self._enabled:
            return
        with self._lock:
            self._done += count
            if self._bar is not None:
                self._bar.update(count)
            elif time.monotonic() >= self._due:
                self._bar = _bar_class()(
                    desc=self._title, total=self._total(), initial=self._done, unit="B", unit_scale=True, leave=False
                )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._enabled = False
            if self._bar is not None:
                self._bar.close()
