"""Work in threads, a bounded way ahead of whoever wants it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def mapped_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int, reach: int = 0
) -> Iterator[Result]:
    """In order. The pool's own `map` would take all the items at once."""
    waiting: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > max(reach, workers):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
