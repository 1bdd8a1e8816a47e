"""Run a job on each item in threads, a bounded number at once, and give the results in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from threading import Event
from typing import TypeVar

from ownmark import progress
from ownmark.media.sources import Item
from ownmark.platform.crews import Crew

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 2048
_BYTES_A_WORKER = 256 << 20
_STOPPING_SECONDS = 5
"""A job in one long library call cannot be cancelled, and must not keep its caller for longer."""


def each_file(
    job: Callable[[Item], R], items: Sequence[Item], crew: Crew, ahead: int, title: str
) -> Generator[R, None, None]:
    """With `ahead` files under way for each worker, or as few as two if they are large."""

    def weight(item: Item) -> int:
        return max(min(item.size * ahead // _BYTES_A_WORKER, ahead // 2), 1)

    width = min(ahead * crew.slots, _MOST_THREADS)
    with closing(in_order(job, items, width, weight, crew.stop)) as results:
        for _ in progress.track(items, title):
            yield next(results)


def in_order(
    job: Callable[[T], R],
    items: Iterable[T],
    width: int,
    weight: Callable[[T], int] = lambda _: 1,
    stop: Callable[[], None] | None = None,
) -> Generator[R, None, None]:
    """Those under way weigh `width` at most. `stop` cuts them short if the caller leaves early."""
    flying: deque[tuple[Future[R], int]] = deque()
    load = 0
    cancelled = Event()
    threads = ThreadPoolExecutor(width, initializer=progress.cancel_on, initargs=(cancelled,))
    try:
        for item in items:
            flying.append((threads.submit(job, item), weight(item)))
            load += flying[-1][1]
            while flying and (load >= width or flying[0][0].done()):
                result, load = flying[0][0].result(), load - flying.popleft()[1]
                yield result
        while flying:
            result, _ = flying[0][0].result(), flying.popleft()
            yield result
    finally:
        cancelled.set()
        threads.shutdown(wait=False, cancel_futures=True)
        if flying and stop:
            stop()
        wait([each for each, _ in flying if not each.cancelled()], _STOPPING_SECONDS)
