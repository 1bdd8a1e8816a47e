"""Child processes that do one request after another, so that a slow request holds up no other.

Requests and reports are lines of JSON. A request's last report has the key `state`.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ownmark.platform import children

Message = dict[str, Any]

MAX_RUNNERS = 8
SLOW_SECONDS = 3
"""A request that has run for this long no longer keeps the next one waiting."""

FAILED, TIMED_OUT = "failed", "timed out"
_STARTED = {"started": True}


@dataclass(eq=False)
class Task:
    request: Message
    on_report: Callable[[Message], None] = lambda _: None
    started: bool = False
    stopped: str | None = None  # the state that it ends in
    child: children.Child | None = None

    def stop(self, state: str = FAILED) -> None:
        self.stopped = state
        if child := self.child:
            child.process.kill()


class RunnerPool:
    """It runs `at_once` requests side by side, and more beside slow ones, up to MAX_RUNNERS."""

    def __init__(
        self, module: str, environment: dict[str, str], *, at_once: int, seconds: float
    ) -> None:
        self._module, self._environment = module, environment
        self._at_once, self._seconds = at_once, seconds
        self._turns = threading.Semaphore(at_once)
        self._threads = ThreadPoolExecutor(MAX_RUNNERS)
        self._lock = threading.Lock()
        self._idle: list[children.Child] = []
        self._tasks: set[Task] = set()

    @property
    def waiting(self) -> int:
        with self._lock:
            return sum(not task.started for task in self._tasks)

    def warm_up(self) -> None:
        """Start a child now, so that the first request need not wait for its imports."""
        self._idle.append(self._start())

    def submit(self, task: Task) -> "Future[Message]":
        """Its result is the last report, which is FAILED or TIMED_OUT if the child gave none."""
        with self._lock:
            self._tasks.add(task)
        return self._threads.submit(self._run, task)

    def close(self) -> None:
        with self._lock:
            for task in self._tasks:
                task.stop()
        self._threads.shutdown(cancel_futures=True)
        while self._idle:
            _discard(self._idle.pop())

    def _run(self, task: Task) -> Message:
        self._turns.acquire()
        turn = threading.Lock()

        def pass_turn() -> None:
            if turn.acquire(blocking=False):
                self._turns.release()

        try:
            # An idle child may have died, so a request that was never begun gets a second one.
            for fresh in (False, True):
                with self._lock:
                    if task.started or task.stopped:
                        break
                    child = self._start() if fresh or not self._idle else self._idle.pop()
                    task.child = child
                ending = self._follow(task, child, pass_turn)
                with self._lock:
                    task.child = None
                    if ending and not task.stopped and len(self._idle) < self._at_once:
                        self._idle.append(child)
                    else:
                        _discard(child)
                if ending:
                    return ending
            if task.stopped == TIMED_OUT:
                reason = f"It was stopped at the limit of {self._seconds / 60:,.0f} minutes."
                return {"state": TIMED_OUT, "reason": reason}
            return {"state": FAILED, "reason": "Its process crashed, or was stopped."}
        finally:
            pass_turn()
            with self._lock:
                self._tasks.discard(task)

    def _follow(
        self, task: Task, child: children.Child, on_slow: Callable[[], None]
    ) -> Message | None:
        """The last report, or None if the child died first."""
        asked, told = child.process.stdin, child.process.stdout
        assert asked and told
        slow = threading.Timer(SLOW_SECONDS, on_slow)
        limit = threading.Timer(self._seconds, task.stop, [TIMED_OUT])
        try:
            with suppress(OSError, ValueError):  # It died, perhaps in the middle of a line.
                asked.write(f"{json.dumps(task.request)}\n".encode())
                asked.flush()
                for report in map(json.loads, told):
                    if "state" in report:
                        return dict(report)
                    if report == _STARTED:
                        task.started = True
                        slow.start()
                        limit.start()
                    task.on_report(report)
            return None
        finally:
            slow.cancel()
            limit.cancel()

    def _start(self) -> children.Child:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return children.start("-m", self._module, environment=self._environment, **pipes)


def _discard(child: children.Child) -> None:
    child.stop()
    for pipe in filter(None, (child.process.stdin, child.process.stdout)):
        with suppress(BrokenPipeError):
            pipe.close()


class Runner:
    """A child's end of the pipes."""

    def __init__(self) -> None:
        children.follow_parent()
        self._out = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # What a library prints is no report.

    def requests(self) -> Iterator[Message]:
        for line in sys.stdin:
            self.tell(**_STARTED)
            yield json.loads(line)

    def tell(self, **report: Any) -> None:
        print(json.dumps(report), file=self._out, flush=True)
