"""The execution context of a computation: threads, progress reports and cancellation."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field


def count_available_cores() -> int:
    """Return the number of cores that this process may use, which on a cluster is below the machine's."""
    return os.process_cpu_count() or 1


@dataclass(frozen=True)
class Work:
    """An execution context. Results never depend on it.

    Parameters
    ----------
    workers : int
        Maximum number of threads; by default, the number of available cores.
    check : callable
        Called without arguments between short steps, from any thread. It cancels the computation by raising.
    report : callable
        Called with the name of the current step and the completed fraction of the whole, from 0 to 1.
    """

    workers: int = field(default_factory=count_available_cores)
    check: Callable[[], None] = lambda: None
    report: Callable[[str, float], None] = lambda step, fraction: None

    def map[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Apply a function to each item on up to `workers` threads, calling `check` before each.

        Parameters
        ----------
        function : callable
            A thread-safe function of one item.
        items : iterable
            The arguments.

        Returns
        -------
        list
            The results, in the order of `items`.
        """

        def run_task(item: Item) -> Result:
            self.check()
            return function(item)

        pending = list(items)
        if self.workers == 1 or len(pending) < 2:
            return [run_task(item) for item in pending]
        with ThreadPoolExecutor(min(self.workers, len(pending))) as pool:
            return list(pool.map(run_task, pending))
