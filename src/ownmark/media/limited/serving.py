"""The child's side: read requests from the parent, and answer them."""

import fcntl
import os
import pickle
import select
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from ownmark.errors import OwnmarkError, cause

HEADER_BYTES = 8
"""Each message starts with its length."""

_held: list[Any] = []
_entered = ExitStack()


def serve(answer: Callable[[bytes], bytes]) -> None:
    """Until the parent closes the socket. What a library reads as its input is then empty."""
    line = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    requests = line.makefile("rb")
    while header := requests.read(HEADER_BYTES):
        reply = answer(requests.read(int.from_bytes(header)))
        line.sendall(len(reply).to_bytes(HEADER_BYTES))
        line.sendall(reply)
        del reply


def hold(opener: Callable[..., Any], *arguments: Any) -> None:
    opened = opener(*arguments)
    managed = isinstance(opened, AbstractContextManager)
    _held.append(_entered.enter_context(opened) if managed else opened)


def on_held(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(_held[0], *arguments)


def release() -> None:
    _held.clear()
    _entered.close()


def main() -> None:
    # When the parent ends, its end of this pipe closes, and the kernel ends us with SIGIO. A
    # thread could not do that while a library's endless loop holds the interpreter's lock.
    parent = int(sys.argv[1])
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(parent, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(parent, fcntl.F_SETFL, os.O_ASYNC)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C stops
    if not select.select([parent], [], [], 0)[0]:  # or else it has ended already
        serve(_perform)


def _perform(request: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(request)
        del request
        return pickle.dumps((function(*arguments), None), protocol=5)
    except Exception as error:
        return _pickled_failure(error)


def _pickled_failure(error: Exception) -> bytes:
    if not isinstance(error, OwnmarkError):
        error.add_note("".join(traceback.format_exception(error)))
    try:
        pickle.loads(reply := pickle.dumps((None, error)))
    except Exception:  # a library's own exception may not survive pickling
        return pickle.dumps((None, RuntimeError(cause(error))))
    return reply
