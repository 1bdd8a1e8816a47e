"""Workers on a Ray cluster. Files travel with their tasks, so no node needs our disk."""

import logging
import os
import re
import secrets
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ownmark.errors import ClusterError, OwnmarkError, cause
from ownmark.media.files import scratch_folder
from ownmark.platform.crews import cores
from ownmark.platform.crews.remote import ONE_THREAD, Remote, perform, unpack

LOCAL = "local"
_RETRIES = 3
_unpacked: dict[str, Any] = {}  # in a worker: what its batch shares


def _perform(task: bytes, published: Mapping[str, Any]) -> bytes:
    import cv2
    import ray

    def shared(token: str) -> Any:
        if token not in _unpacked:
            _unpacked[token] = unpack(ray.get(published[token]), shared, None)
        return _unpacked[token]

    cv2.setNumThreads(1)  # Ray itself limits the others
    for token in _unpacked.keys() - published.keys():
        del _unpacked[token]
    with scratch_folder() as scratch:
        return perform(task, shared, scratch)


class Cluster(Remote):
    carries = True

    def __init__(self, address: str, jobs: int | None, files: int) -> None:
        with ExitStack() as stack:
            self._ray = ray = stack.enter_context(_connected(address, jobs))
            slots = int(ray.cluster_resources().get("CPU", 0))
            if not slots:
                raise ClusterError(f"The Ray cluster at {address} has no CPU to give a task.")
            self._leave = stack.pop_all()
        super().__init__(min(jobs or slots, slots), files)
        self._task = ray.remote(num_cpus=1, max_retries=_RETRIES)(_perform)
        self._published: dict[str, Any] = {}
        self._stopped = False

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._leave.close()

    def stop(self) -> None:
        self._stopped = True

    def _publish(self, token: str, content: bytes) -> None:
        self._published = self._published | {token: self._ray.put(content)}

    def _send(self, task: bytes) -> bytes:
        faults = self._ray.exceptions
        try:
            result = self._task.remote(task, self._published)
            while not self._stopped:
                try:
                    return bytes(self._ray.get(result, timeout=1))
                except faults.GetTimeoutError:
                    continue
            self._ray.cancel(result)
        except faults.WorkerCrashedError as error:
            raise OwnmarkError(f"It ended {_RETRIES + 1} of Ray's workers in turn.") from error
        except faults.OutOfMemoryError as error:
            raise OwnmarkError("It needs more memory than Ray's nodes have free.") from error
        except faults.RayError as error:
            raise ClusterError(
                f"Ray failed: {str(error).strip().splitlines()[-1][:300]} "
                "Each node needs the same Python and Ownmark as this machine."
            ) from error
        raise OwnmarkError("The batch was stopped.")


@contextmanager
def _connected(address: str, jobs: int | None) -> Iterator[Any]:
    """A caller who is already connected stays so."""
    with ExitStack() as stack:
        quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
        options: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
        if address == LOCAL:
            quiet |= _private(stack.enter_context(scratch_folder()))
            options |= {"num_cpus": jobs or cores(), "include_dashboard": False}
        elif given := re.fullmatch(r"(?:ray://)?\[?(.+?)\]?:(\d{1,5})", address):
            try:  # Ray itself would try for many minutes
                socket.create_connection((given[1], int(given[2])), 10).close()
            except (OSError, OverflowError) as error:
                raise ClusterError(f"Ray at {address} cannot be reached: {error}.") from error
        with patch.dict(os.environ, quiet):
            import ray

            if not ray.is_initialized():
                stack.callback(ray.shutdown)
                try:
                    ray.init(address, **options)
                except Exception as error:  # it has many kinds
                    raise ClusterError(
                        f"Ray at {address} cannot be used: {cause(error)}"
                    ) from error
        yield ray


def _private(home: Path) -> dict[str, str]:
    """On loopback, behind a token. Without this file Ray asks the clouds' metadata addresses."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return ONE_THREAD | {
        "HOME": str(home),
        "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE", str(Path.home() / ".local")),
        "XDG_DATA_HOME": os.environ.get("XDG_DATA_HOME", str(Path.home() / ".local/share")),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
