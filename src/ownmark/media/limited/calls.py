"""Call functions in a child process that has limits of time and memory.

    count = calls.call(name, limits, count_pages, content)

    with calls.holding(name, limits, open_document, content) as document:
        picture = document.call(draw_page, 0)

A function must be defined at the top of a module, which the child imports, so that module should
import little. Arguments, results and exceptions are pickled. Children are reused, so a process
pays for starting one only once. This is no sandbox: the child has all of its parent's rights.
"""

import atexit
import os
import pickle
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar
from weakref import WeakSet

from ownmark.errors import OwnmarkError
from ownmark.media.limited import serving
from ownmark.media.limited.process import Budget, Limits, Process

T = TypeVar("T")

_MOST_IDLE = 4
_MOST_IDLE_BYTES = 256 << 20


class _Child(Process):
    def __init__(self) -> None:
        watched, held = os.pipe()
        self._lifeline = os.fdopen(held, "wb", 0)
        start = f"from {serving.__name__} import main; main()"
        # NumPy would start a thread for each core, and nothing here multiplies matrices with it.
        variables = {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))}
        variables["OPENBLAS_NUM_THREADS"] = "1"
        with os.fdopen(watched, "rb", 0):
            command = [sys.executable, "-P", "-c", start, str(watched)]
            super().__init__(command, os.environ | variables, [watched])
        _children.add(self)

    def stop(self) -> None:
        super().stop()
        self._lifeline.close()

    def disown(self) -> None:
        self.socket.close()
        self._lifeline.close()


_children: WeakSet[_Child] = WeakSet()
_idle: deque[_Child] = deque()


class Session:
    """The calls for one file. After one has passed a limit, all later ones fail as it did."""

    def __init__(self, name: str, limits: Limits) -> None:
        self._budget, self._child = Budget(name, limits), _idle_or_new()
        self._lock = threading.Lock()

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run `function(held, *arguments)`, where `held` is what `holding` opened."""
        result: T = self.run(serving.on_held, function, *arguments)
        return result

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        request = pickle.dumps((function, arguments), protocol=5)
        with self._lock:
            reply = self._child.exchange(request, self._budget, self._budget.limits.memory)
        result: T
        result, error = pickle.loads(reply)
        if isinstance(error, MemoryError):
            raise self._budget.limits.error(f"{self._budget.name} needs more memory than there is.")
        if error:
            raise error
        return result

    def close(self) -> None:
        with suppress(OwnmarkError):
            self.run(serving.release)
        self._budget.failure = OwnmarkError(f"{self._budget.name} is closed.")
        child = self._child
        if child.running and child.memory() <= _MOST_IDLE_BYTES and len(_idle) < _MOST_IDLE:
            _idle.append(child)
        else:
            child.stop()


def call(name: str, limits: Limits, function: Callable[..., T], *arguments: Any) -> T:
    """Run `function(*arguments)`. Past a limit, the error names the file `name`."""
    session = Session(name, limits)
    try:
        return session.run(function, *arguments)
    finally:
        session.close()


@contextmanager
def holding(
    name: str, limits: Limits, opener: Callable[..., Any], *arguments: Any
) -> Iterator[Session]:
    """The child keeps `opener(*arguments)` until the block ends. A context manager is entered."""
    session = Session(name, limits)
    try:
        session.run(serving.hold, opener, *arguments)
        yield session
    finally:
        session.close()


def _idle_or_new() -> _Child:
    with suppress(IndexError):
        while not (child := _idle.pop()).running:
            child.stop()
        return child
    return _Child()


@atexit.register
def _stop_idle() -> None:
    while _idle:
        _idle.pop().stop()


def _disown_all() -> None:
    """A fork must neither use its parent's children nor keep them alive."""
    _idle.clear()
    for child in list(_children):
        child.disown()


os.register_at_fork(after_in_child=_disown_all)
