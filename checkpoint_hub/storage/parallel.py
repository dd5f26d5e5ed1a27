"""Threads that live for one call. With no pool there is nothing to break in a fork or to outlive `close()`."""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Sequence

CORES = os.process_cpu_count() or 1
#: Fewer bytes than this are read or copied in the time that starting a thread and sharing the interpreter with it take.
WORTH_A_THREAD = 2 << 20


def run_all[Item, Result](function: Callable[[Item], Result], items: Sequence[Item], workers: int) -> list[Result]:
    """`function` of each item, in order. After a failure no more start, and the earliest item's error is raised."""
    if workers < 2 or len(items) < 2:
        return [function(item) for item in items]
    waiting = list(enumerate(items))[::-1]
    results: dict[int, Result] = {}
    errors: dict[int, Exception] = {}

    def work() -> None:
        while True:
            try:
                position, item = waiting.pop()
            except IndexError:
                return
            try:
                results[position] = function(item)
            except Exception as error:
                errors[position] = error
                waiting.clear()

    # Daemons, so that Ctrl-C need not wait for a stalled connection.
    threads = [threading.Thread(target=work, daemon=True) for _ in range(min(workers, len(items)) - 1)]
    try:
        for thread in threads:
            thread.start()
        work()
        for thread in threads:
            thread.join()
    finally:
        waiting.clear()
    if errors:
        raise errors[min(errors)]
    return [results[position] for position in range(len(items))]


class _Background[Result](threading.Thread):
    def __init__(self, task: Callable[[], Result]) -> None:
        super().__init__(daemon=True)
        self._task = task
        self._outcome: list[Result] | BaseException = []
        self.start()

    def run(self) -> None:
        try:
            self._outcome = [self._task()]
        except BaseException as error:
            self._outcome = error

    def result(self) -> Result:
        self.join()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome.pop()


def one_ahead[Result](tasks: Iterable[Callable[[], Result]]) -> Generator[Result]:
    """Each task's result, in order. Tasks never overlap each other; the next runs while the caller uses this one."""
    running: _Background[Result] | None = None
    try:
        for task in tasks:
            done = [running.result()] if running else []
            running = _Background(task)
            if done:
                yield done.pop()
        if running:
            yield running.result()
    except GeneratorExit:
        if running:
            running.join()
        raise
