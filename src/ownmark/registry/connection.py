"""Calls to a remote MLflow store that end soon after the store stops answering.

MLflow's client retries for minutes, and only settings of the whole process change that. So each
call runs in a thread, and the store is probed for as long as the call takes. A slow store is
waited for, and a lost one is not.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import copy_context
from functools import cache, partial
from typing import Any, ParamSpec, TypeVar

from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request
from sqlalchemy import NullPool, create_engine, make_url
from sqlalchemy.exc import DBAPIError

from ownmark.errors import StoreError, cause
from ownmark.media.urls import redacted

P = ParamSpec("P")
T = TypeVar("T")

_PROBE_EVERY, _PROBE_TIMEOUT = 1, 10
_PLAIN_TIMEOUT = ("pg8000", "pyodbc", "pymssql")
_PATIENCE = 8
"""The seconds for which a store may be away, as in a restart, without failing a call."""


class Connection:
    def __init__(self, uri: str) -> None:
        self._uri, self._probing = uri, threading.Lock()
        self._fault: str | None = None
        self._fault_stands_until = 0.0
        self._lost = False

    def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        if self._lost:
            self.require_answer()
        result: Future[T] = Future()

        def run() -> None:
            try:
                result.set_result(function(*args, **kwargs))
            except BaseException as error:
                result.set_exception(error)

        # A daemon, so that a call which was given up does not keep the process alive.
        threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
        away_since = None
        while not wait([result], _PROBE_EVERY).done:
            if self._lost or (away_since and time.monotonic() > away_since + _PATIENCE):
                self.require_answer()
            away_since = (away_since or time.monotonic()) if self._probe() else None
        if result.exception():
            self.require_answer()  # so that a lost store is not taken for a missing file or model
        return result.result()

    def require_answer(self) -> None:
        self._lost = bool(fault := self._probe())
        if fault:
            raise StoreError(
                f"MLflow at {redacted(self._uri)} cannot be reached: {fault}. "
                "Start the server, or correct MLFLOW_TRACKING_URI, and run the command again."
            )

    def _probe(self) -> str | None:
        """Why the store gives no answer, if it gives none."""
        with self._probing:
            if (start := time.monotonic()) >= self._fault_stands_until:
                served = self._uri.startswith("http")
                self._fault = (_server_fault if served else _database_fault)(self._uri)
                # A failure stands for as long as it took, so waiting threads share one timeout.
                self._fault_stands_until = 2 * time.monotonic() - start if self._fault else 0
            return self._fault


_shared_connection = cache(Connection)


def connect(uri: str) -> Connection:
    """Fail at once if nobody is at `uri`, which is a server's or a database's.

    A process has one connection to each, so a store that hangs costs a batch no timeout a file.
    """
    (connection := _shared_connection(uri)).require_answer()
    return connection


class WatchedClient:
    """An MLflow client whose methods are all called through a connection."""

    def __init__(self, client: object, connection: Connection) -> None:
        self._client, self._connection = client, connection

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._client, name)
        return partial(self._connection.call, found) if callable(found) else found


def _server_fault(uri: str) -> str | None:
    def status(endpoint: str, timeout: int) -> int:
        once = {"max_retries": 0, "raise_on_status": False, "timeout": timeout}
        return int(http_request(get_default_host_creds(uri), endpoint, "GET", **once).status_code)

    try:
        code = status("/health", _PROBE_TIMEOUT)
    except MlflowException:
        return "it does not answer"
    # A healthy server may have lost its own database. If this only takes long, it is busy.
    with suppress(MlflowException):
        code = max(code, status("/api/2.0/mlflow/experiments/get?experiment_id=0", _PROBE_EVERY))
    return f"it answers with status {code}" if code >= 500 else None


def _database_fault(uri: str) -> str | None:
    # Of the drivers that MLflow works with, these name the timeout otherwise.
    option = "timeout" if make_url(uri).get_driver_name() in _PLAIN_TIMEOUT else "connect_timeout"
    timeout = {option: _PROBE_TIMEOUT}
    try:
        create_engine(uri, poolclass=NullPool, connect_args=timeout).connect().close()
    except DBAPIError as error:
        return cause(error.orig or error).rstrip(".?")
    return None
