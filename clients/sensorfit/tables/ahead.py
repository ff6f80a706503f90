"""Work done on other threads while the caller uses earlier results. It pays where the work frees the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

THREADS = min(os.cpu_count() or 1, 3)  # each holds about 40 MB, and more would wait for the one that feeds them

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Like `Executor.map`, but it takes only as many items as keep the threads busy, so memory stays bounded."""
    items = iter(items)
    first = deque(islice(items, 2))
    if len(first) < 2:  # not worth a thread
        yield from map(function, first)
        return
    with ThreadPoolExecutor(threads) as pool:
        running = deque([pool.submit(function, first.popleft())])
        for item in chain([first.pop()], items):
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)
