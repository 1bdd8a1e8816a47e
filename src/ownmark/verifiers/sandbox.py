"""Query a stranger's model in a child process that has no network and cannot see the vault.

Run as a module, this file is that child. Arrays go both ways as .npy, never as pickles.
"""

import io
import json
import os
import select
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ownmark.errors import InputRejectedError, ModelError, OwnmarkError, QueryError, cause
from ownmark.media.classifier import Classifier
from ownmark.media.inputs import frame_of, is_frame, rows_of

SECONDS = 120
"""To load, and for each batch."""

_MAX_ANSWER_BYTES = 32 << 20
_SYSTEM = ("/usr", "/lib", "/lib64", "/bin", "/etc/ld.so.cache", "/etc/alternatives")
_MAX_MATRICES = 2000
_READY, _ANSWER, _WEIGHTS, _REJECTED, _FAILED = b"R", b"A", b"W", b"X", b"F"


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


@contextmanager
def loaded(path: Path, name: str, hidden: Sequence[Path]) -> Iterator[Classifier]:
    """`hidden` are folders to mask, should they lie inside Python's or the system's."""
    command = [*_command([path.resolve()], hidden), "-m", __name__, str(path.resolve()), name]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **pipes) as child:
        assert child.stdin and child.stdout
        asked, told = child.stdin, child.stdout
        os.set_blocking(asked.fileno(), False)

        def exchange(request: bytes) -> bytes:
            deadline = time.monotonic() + SECONDS
            try:
                _send(asked, request, deadline)
                head = _receive(told, 5, deadline)
                if (size := int.from_bytes(head[1:])) > _MAX_ANSWER_BYTES:
                    raise QueryError(f"{name} answered with more than any classifier needs.")
                body = _receive(told, size, deadline)
            except TimeoutError as error:
                raise QueryError(f"{name} did not answer within {SECONDS} seconds.") from error
            except (EOFError, OSError) as error:
                raise QueryError(f"{name} crashed in its sandbox.") from error
            if head[:1] == _REJECTED:
                raise InputRejectedError(body[:400].decode(errors="replace"))
            if head[:1] == _FAILED and request:  # its own words could spell out the patterns
                raise QueryError(f"{name} does not answer as a classifier does.")
            if head[:1] == _FAILED:
                raise ModelError(body[:400].decode(errors="replace"))
            return body

        def matrices() -> Iterator[NDArray[Any]]:
            for _ in range(_MAX_MATRICES):
                if not (body := exchange(_framed(_WEIGHTS, b""))):
                    return
                try:
                    yield np.load(io.BytesIO(body)).astype(np.float32)
                except (ValueError, TypeError, EOFError, AttributeError) as error:
                    raise QueryError(f"{name} crashed in its sandbox.") from error

        try:
            yield Classifier(
                name,
                lambda batch: np.load(io.BytesIO(exchange(_framed(_ANSWER, _saved(batch))))),
                _shape(exchange(b""), name),
                weights=matrices,
            )
        finally:
            child.kill()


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
    variables = {"HOME": "/tmp", "USER": "nobody", "MLFLOW_DISABLE_TELEMETRY": "true"}
    variables["PYTHONPATH"] = os.pathsep.join([str(package.parent), *libraries])
    for variable in variables.items():
        command += ["--setenv", *variable]
    return [*command, "--chdir", "/tmp", sys.executable]


def _shape(told: bytes, name: str) -> tuple[int | None, ...] | None:
    try:
        sizes = json.loads(told)
        return sizes and tuple(None if each is None else int(each) for each in sizes[:8])
    except (ValueError, TypeError, LookupError) as error:
        raise QueryError(f"{name} crashed in its sandbox.") from error


def _send(pipe: IO[bytes], content: bytes, deadline: float) -> None:
    left = memoryview(content)
    while left:
        if not select.select([], [pipe], [], max(deadline - time.monotonic(), 0))[1]:
            raise TimeoutError
        left = left[os.write(pipe.fileno(), left) :]


def _receive(pipe: IO[bytes], size: int, deadline: float) -> bytes:
    content = bytearray()
    while len(content) < size:
        if not select.select([pipe], [], [], max(deadline - time.monotonic(), 0))[0]:
            raise TimeoutError
        if not (more := os.read(pipe.fileno(), size - len(content))):
            raise EOFError
        content += more
    return bytes(content)


def _framed(kind: bytes, body: bytes) -> bytes:
    return kind + len(body).to_bytes(4) + body


def _saved(array: Any) -> bytes:
    np.save(file := io.BytesIO(), rows_of(array) if is_frame(array) else array, allow_pickle=False)
    return file.getvalue()


def _sendable(model: Classifier) -> Iterator[bytes]:
    saved = map(_saved, model.weights() if model.weights else ())
    yield from (each for each in saved if len(each) <= _MAX_ANSWER_BYTES)


def _serve(path: Path, name: str) -> None:
    from ownmark.media.models.files import ModelFile

    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the model prints is no answer

    def tell(kind: bytes, body: bytes) -> None:
        out.write(_framed(kind, body))
        out.flush()

    try:
        model = ModelFile.inspect(path, name).classifier()
        tell(_READY, json.dumps(model.shape and list(model.shape)).encode())
        matrices = _sendable(model)
        while head := sys.stdin.buffer.read(5):
            if head[:1] == _WEIGHTS:
                tell(_WEIGHTS, next(matrices, b""))
                continue
            batch = np.load(io.BytesIO(sys.stdin.buffer.read(int.from_bytes(head[1:]))))
            batch = frame_of(batch) if batch.dtype.names else batch
            try:
                tell(_ANSWER, _saved(model.answer(batch, len(batch))))
            except InputRejectedError as error:
                tell(_REJECTED, str(error).encode())
    except Exception as error:
        reason = error if isinstance(error, OwnmarkError) else f"{name} failed: {cause(error)}"
        tell(_FAILED, str(reason).encode())


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), sys.argv[2])
