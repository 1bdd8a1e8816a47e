"""A child process that answers requests, and is killed when it passes a limit of time or memory.

The parent measures the child's memory. A limit on allocation (`setrlimit`) would not do: pdfium
silently leaves out a picture that it cannot allocate, and frameworks reserve more than they use.
"""

import select
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

from ownmark import progress
from ownmark.errors import OwnmarkError
from ownmark.media.limited.serving import HEADER_BYTES

_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Limits:
    """What the work on one file may take."""

    memory: int  # bytes
    seconds: float  # for each call
    total_seconds: float  # for all the calls together
    error: type[OwnmarkError]  # what is raised past a limit


@dataclass
class Budget:
    """The limits of one file, and how much of its time is spent."""

    name: str
    limits: Limits
    spent: float = 0
    failure: OwnmarkError | None = None

    def exceeded(self, limit: str) -> OwnmarkError:
        return self.limits.error(f"{self.name} is past the limit of {limit}.")

    def out_of_memory(self) -> OwnmarkError:
        return self.exceeded(f"{self.limits.memory / 2**30:.2g} GiB of memory")

    def crashed(self) -> OwnmarkError:
        return self.limits.error(f"{self.name} crashed the process that was reading it.")


class Process:
    """The child's standard input is a socket, which carries both requests and answers."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self.socket, theirs = socket.socketpair()
        self.socket.setblocking(False)
        with theirs:
            self._popen = subprocess.Popen(
                command,
                env=environment,
                pass_fds=pass_fds,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        self.pid = self._popen.pid
        self._measured_at = time.monotonic()

    @property
    def running(self) -> bool:
        return self._popen.poll() is None

    def memory(self) -> int:
        """In bytes."""
        with suppress(psutil.NoSuchProcess):
            return int(psutil.Process(self.pid).memory_info().rss)
        return 0

    def stop(self) -> None:
        self._popen.kill()
        self._popen.wait()
        self.socket.close()

    def exchange(self, request: bytes, budget: Budget, most_bytes: int) -> bytearray:
        """Whatever goes wrong, Ctrl-C included, the child is stopped, and later calls fail too."""
        if budget.failure:
            raise budget.failure
        wait = self._waiter(budget)
        try:
            self._send(len(request).to_bytes(HEADER_BYTES), wait)
            self._send(request, wait)
            if (size := int.from_bytes(self._receive(HEADER_BYTES, wait))) > most_bytes:
                raise budget.exceeded(f"{most_bytes >> 20:,} MiB for one answer")
            return self._receive(size, wait)
        except BaseException as error:
            self.stop()
            budget.failure = error if isinstance(error, OwnmarkError) else budget.crashed()
            if isinstance(error, EOFError | OSError):
                raise budget.failure from None
            raise

    def _waiter(self, budget: Budget) -> Callable[[int], None]:
        """A function that waits for an event of the socket, and meanwhile enforces the limits."""
        limits, started, last = budget.limits, budget.spent, time.monotonic()

        def wait(event: int) -> None:
            nonlocal last
            (poll := select.poll()).register(self.socket, event)
            ready = False
            while not ready:
                ready, now = bool(poll.poll(_POLL_SECONDS * 1000)), time.monotonic()
                budget.spent += min(now - last, 1)  # a longer gap means that we were suspended
                last = now
                progress.check_cancelled()
                if budget.spent - started > limits.seconds:
                    raise budget.exceeded(f"{limits.seconds:,.0f} seconds for one step")
                if budget.spent > limits.total_seconds:
                    raise budget.exceeded(f"{limits.total_seconds:,.0f} seconds in all")
                if now - self._measured_at >= _POLL_SECONDS:
                    self._measured_at = now
                    if self.memory() > limits.memory:
                        raise budget.out_of_memory()

        return wait

    def _send(self, content: bytes, wait: Callable[[int], None]) -> None:
        left = memoryview(content)
        while left:
            wait(select.POLLOUT)
            left = left[self.socket.send(left) :]

    def _receive(self, size: int, wait: Callable[[int], None]) -> bytearray:
        left = memoryview(content := bytearray(size))
        while left:
            wait(select.POLLIN)
            if not (count := self.socket.recv_into(left)):
                raise EOFError
            left = left[count:]
        return content
