"""Workers on this machine. Each is a child that runs this module, and ends when we do.

The standard pools would import the caller's script again, outlive a kill, and lose every task
to one file that crashes a decoder.
"""

import gc
import os
import pickle
import sys
from functools import cache
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from ownmark.errors import OwnmarkError
from ownmark.platform import children
from ownmark.platform.crews.remote import ONE_THREAD, Remote, perform, unpack

_TRIES = 2


class _Worker:
    def __init__(self) -> None:
        self.line, theirs = Pipe()
        self.knows: set[str] = set()
        with theirs:
            environment = os.environ | ONE_THREAD
            self.child = children.start(
                "-m", __name__, environment=environment, stdin=theirs.fileno(), stdout=2
            )

    def stop(self) -> None:
        self.child.stop()
        self.line.close()


class Pool(Remote):
    def __init__(self, slots: int, files: int) -> None:
        super().__init__(slots, files)
        self._published: dict[str, bytes] = {}
        self._workers = [_Worker() for _ in range(slots)]
        self._free: SimpleQueue[int] = SimpleQueue()
        self._stopped = False
        for number in range(slots):
            self._free.put(number)

    def stop(self) -> None:
        self._stopped = True
        for worker in self._workers:
            worker.child.stop()

    def _publish(self, token: str, content: bytes) -> None:
        self._published[token] = content

    def _send(self, task: bytes) -> bytes:
        number = self._free.get()
        try:
            for _ in range(_TRIES):
                worker = self._workers[number]
                news = {t: c for t, c in dict(self._published).items() if t not in worker.knows}
                worker.knows.update(news)
                try:
                    worker.line.send((news, task))
                    return worker.line.recv_bytes()
                except (EOFError, OSError):
                    if self._stopped:
                        raise OwnmarkError("The batch was stopped.") from None
                    worker.stop()
                    self._workers[number] = _Worker()
            raise OwnmarkError(
                f"It ended {_TRIES} workers in turn. It may be damaged, or need more memory: "
                "try it alone, or with fewer --jobs."
            )
        finally:
            self._free.put(number)


def _serve() -> None:
    children.follow_parent()
    gc.disable()
    import ownmark.platform.marking.canvas  # while the parent starts MLflow
    import ownmark.platform.verifying.scanning  # noqa: F401

    gc.freeze()
    gc.enable()
    line = Connection(sys.stdin.fileno())
    published: dict[str, bytes] = {}

    @cache
    def shared(token: str) -> Any:
        return unpack(published.pop(token), shared, None)

    while True:
        try:
            news, task = pickle.loads(line.recv_bytes())
        except (EOFError, OSError):
            return
        published |= news
        line.send_bytes(perform(task, shared, None))


if __name__ == "__main__":
    _serve()
