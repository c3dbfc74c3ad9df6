"""How a worker's threads talk to its loop, which alone touches its state."""

import contextlib
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVarTuple

Arguments = TypeVarTuple("Arguments")


class Events:
    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[..., None], tuple[Any, ...]]] = SimpleQueue()

    def post(self, function: Callable[[*Arguments], None], *arguments: *Arguments) -> None:
        self._calls.put((function, arguments))

    def fail(self, error: Exception) -> None:
        """Ends the loop with this error."""

        def raise_it() -> None:
            raise error

        self.post(raise_it)

    def run(self, timeout_s: float) -> None:
        """Wait for a call, then make those that are there."""
        calls = []
        with contextlib.suppress(Empty):
            calls.append(self._calls.get(timeout=timeout_s))
        calls += [self._calls.get() for _ in range(self._calls.qsize())]
        for function, arguments in calls:
            function(*arguments)
