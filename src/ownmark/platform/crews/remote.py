"""What a pool and a cluster have in common: how work travels, and how a worker does it."""

import io
import pickle
import secrets
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import ceil
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Self, TypeVar

import cloudpickle

from ownmark.errors import OwnmarkError, explain
from ownmark.media.sources import File
from ownmark.platform.crews import Crew
from ownmark.platform.crews.window import in_order

T = TypeVar("T")

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, tokens: Mapping[int, str], carry: bool) -> None:
        super().__init__(file, protocol=5)
        self._tokens, self._carry = tokens, carry

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, File):
            return self._tokens.get(id(value))
        path, contents = value.path.absolute(), None
        if self._carry and path.exists():
            inside = (each for each in (path, *path.rglob("*")) if each.is_file())
            contents = {
                str(each.absolute().relative_to(path.parent)): each.read_bytes()
                for each in (*inside, *value.sidecars)
            }
        return str(path), value.label, contents


def pack(value: Any, tokens: Mapping[int, str], carry: bool) -> bytes:
    """With `carry`, each File takes its content along, for a machine with another disk."""
    _Packer(file := io.BytesIO(), tokens, carry).dump(value)
    return file.getvalue()


def unpack(content: bytes, shared: Callable[[str], Any], scratch: Path | None) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, stated: Any) -> Any:
            if isinstance(stated, str):
                return shared(stated)
            path, label, contents = stated
            if contents is None:
                return File(Path(path), label)
            folder = Path(mkdtemp(dir=scratch))
            for name, each in contents.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(each)
            return File(folder / Path(path).name, label)

    return Unpacker(io.BytesIO(content)).load()


def perform(task: bytes, shared: Callable[[str], Any], scratch: Path | None) -> bytes:
    """In a worker. `scratch` is given where it has a disk of its own."""
    try:
        work, arguments, folder = unpack(task, shared, scratch)
        result = list(work(*arguments, scratch or folder)) if folder else work(*arguments)
        return pack((result, None), {}, carry=bool(scratch))
    except Exception as error:  # a library's own may not survive the journey
        fault = error if isinstance(error, OwnmarkError) else OwnmarkError(explain(error))
        return pack((None, fault), {}, carry=False)


class Remote(Crew, ABC):
    carries = False

    def __init__(self, slots: int, files: int) -> None:
        self.slots, self._lone = slots, files == 1
        self._shares = ceil(slots / files)  # of one file's recipients
        self._tokens: dict[int, str] = {}
        self._shared: dict[str, Any] = {}
        self._under_way, self._counting = 0, threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def busy(self) -> bool:
        return self._under_way >= 2 * self.slots

    def share(self, value: T) -> T:
        if id(value) not in self._tokens:
            self._shared[token := secrets.token_hex(8)] = value
            self._publish(token, pack(value, {}, self.carries))
            self._tokens[id(value)] = token
        return value

    def call(self, work: Callable[..., T], *arguments: Any, scratch: Path | None = None) -> T:
        task = pack((work, arguments, scratch), self._tokens, self.carries)
        with self._counting:
            self._under_way += 1
        try:
            result, fault = unpack(self._send(task), self._shared.get, scratch)
        finally:
            with self._counting:
                self._under_way -= 1
        if fault:
            raise fault
        return result  # type: ignore[no-any-return]

    def each(
        self,
        work: Callable[[Sequence[Any], Path], Iterator[T]],
        items: Sequence[Any],
        scratch: Path,
        most: int,
    ) -> Iterator[list[T]]:
        size = max(min(most, ceil(len(items) / self._shares)), 1)
        parts = [items[start : start + size] for start in range(0, len(items), size)]
        job: Callable[..., Any] = partial(self.call, work, scratch=scratch)
        if self._shares == 1:
            return map(job, parts)
        return in_order(job, parts, self._shares + 1, stop=self.stop if self._lone else None)

    @abstractmethod
    def _publish(self, token: str, content: bytes) -> None: ...

    @abstractmethod
    def _send(self, task: bytes) -> bytes:
        """Wait for a worker to perform it. A lost worker's task goes to another."""
