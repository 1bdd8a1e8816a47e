"""Query a stranger's model in a child process that has no network and cannot see the vault.

Run as a module, this file is that child. Arrays go both ways as .npy, never as pickles.
"""

import io
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from ownmark.errors import InputRejectedError, ModelError, OwnmarkError, QueryError, cause
from ownmark.media.classifier import Classifier
from ownmark.media.inputs import Batch, frame_of, is_frame, rows_of
from ownmark.media.limited import serving
from ownmark.media.limited.process import Budget, Process
from ownmark.media.models.limits import bounded, limits_for

IMPORT_SECONDS = 75
"""Loading may take this much longer than a batch, since it imports the model's framework."""

_MAX_ANSWER_BYTES = 32 << 20
_SYSTEM = ("/usr", "/lib", "/lib64", "/bin", "/etc/ld.so.cache", "/etc/alternatives")
_MAX_MATRICES = 2000
_WRITABLE = ("/tmp", "/dev")
_LOAD, _ANSWER, _WEIGHTS, _REJECTED, _FAILED = b"L", b"A", b"W", b"X", b"F"


@cache
def unavailable() -> str | None:
    """Why there is no sandbox here, if there is none."""
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed"
    tried = subprocess.run([*_command([], []), "-c", ""], capture_output=True, text=True)
    return (
        f"bubblewrap does not work here ({tried.stderr.strip()[:200]})"
        if tried.returncode
        else None
    )


class _Sandbox(Process):
    def memory(self) -> int:
        """Of every process inside, and of the files that they wrote, which are held in memory."""
        resident = written = 0
        with suppress(psutil.Error):
            for each in psutil.Process(self.pid).children(recursive=True):
                with suppress(psutil.Error, OSError):
                    resident += each.memory_info().rss
                    written = max(written, _bytes_written(each.pid))
        return resident + written


@contextmanager
def loaded(path: Path, name: str, hidden: Sequence[Path]) -> Iterator[Classifier]:
    """`hidden` are folders to mask, should they lie inside Python's or the system's."""
    limits = limits_for(path)
    child = _Sandbox(
        [*_command([path.resolve()], hidden), "-m", __name__, str(path.resolve()), name]
    )
    budget = Budget(name, limits)

    def exchange(kind: bytes, body: bytes = b"", budget: Budget = budget) -> bytes:
        reply = bytes(child.exchange(kind + body, budget, _MAX_ANSWER_BYTES + 1))
        if reply[:1] == _REJECTED:
            raise InputRejectedError(reply[1:400].decode(errors="replace"))
        if reply[:1] == _FAILED and kind != _LOAD:  # its own words could spell out the patterns
            raise QueryError(f"{name} does not answer as a classifier does.")
        if reply[:1] == _FAILED:
            raise ModelError(reply[1:400].decode(errors="replace"))
        return reply[1:]

    def matrices() -> Iterator[NDArray[Any]]:
        for _ in range(_MAX_MATRICES):
            if not (body := exchange(_WEIGHTS)):
                return
            try:
                yield np.load(io.BytesIO(body)).astype(np.float32, casting="same_kind")
            except (ValueError, TypeError, EOFError, AttributeError, MemoryError) as error:
                raise budget.crashed() from error

    def predict(batch: Batch) -> Any:
        return np.load(io.BytesIO(exchange(_ANSWER, _saved(batch))))

    try:
        loading = Budget(name, replace(limits, seconds=limits.seconds + IMPORT_SECONDS))
        shape = _shape(exchange(_LOAD, budget=loading), budget)
        yield bounded(Classifier(name, predict, shape, weights=matrices), limits)
    finally:
        child.stop()


def _bytes_written(pid: int) -> int:
    """A sandbox's own folders are on devices of their own, unlike those that it starts from."""
    folders = [each for each in _WRITABLE if _device(f"/proc/{pid}/root{each}") != _device(each)]
    return sum(shutil.disk_usage(f"/proc/{pid}/root{each}").used for each in folders)


def _device(folder: str) -> int:
    return Path(folder).stat().st_dev


def _command(shown: Sequence[Path], hidden: Sequence[Path]) -> list[str]:
    package = Path(__file__).resolve().parent.parent
    python = {Path(each).resolve() for each in (sys.prefix, sys.base_prefix)}
    libraries = [each for each in sys.path if each.endswith(("site-packages", "dist-packages"))]
    folders = [*_SYSTEM, sys.prefix, *map(str, python), *libraries, str(package)]
    command = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--clearenv"]
    command += ["--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for folder in dict.fromkeys(folders):
        command += ["--ro-bind-try", folder, folder]
    for secret in hidden:
        command += ["--tmpfs", str(secret)]
    for path in shown:
        command += ["--ro-bind", str(path), str(path)]
    for folder in ("/", *map(str, hidden)):
        command += ["--remount-ro", folder]
    variables = {"HOME": "/tmp", "USER": "nobody", "MLFLOW_DISABLE_TELEMETRY": "true"}
    variables["PYTHONPATH"] = os.pathsep.join([str(package.parent), *libraries])
    for variable in variables.items():
        command += ["--setenv", *variable]
    return [*command, "--chdir", "/tmp", sys.executable]


def _shape(told: bytes, budget: Budget) -> tuple[int | None, ...] | None:
    try:
        sizes = json.loads(told)
        return sizes and tuple(None if each is None else int(each) for each in sizes[:8])
    except (ValueError, TypeError, LookupError) as error:
        raise budget.crashed() from error


def _saved(array: Any) -> bytes:
    np.save(file := io.BytesIO(), rows_of(array) if is_frame(array) else array, allow_pickle=False)
    return file.getvalue()


def _sendable(model: Classifier) -> Iterator[bytes]:
    saved = map(_saved, model.weights() if model.weights else ())
    yield from (each for each in saved if len(each) <= _MAX_ANSWER_BYTES)


def _serve(path: Path, name: str) -> None:
    from ownmark.media.models.files import ModelFile

    model = cache(lambda: ModelFile.inspect(path, name).classifier())
    matrices = cache(lambda: _sendable(model()))

    def answer(request: bytes) -> bytes:
        try:
            if request[:1] == _LOAD:
                return _ANSWER + json.dumps((shape := model().shape) and list(shape)).encode()
            if request[:1] == _WEIGHTS:
                return _ANSWER + next(matrices(), b"")
            batch = np.load(io.BytesIO(request[1:]))
            batch = frame_of(batch) if batch.dtype.names else batch
            return _ANSWER + _saved(model().replies_to(batch, len(batch)))
        except InputRejectedError as error:
            return _REJECTED + str(error).encode()
        except Exception as error:
            reason = error if isinstance(error, OwnmarkError) else f"{name} failed: {cause(error)}"
            return _FAILED + str(reason).encode()

    serving.serve(answer)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), sys.argv[2])
