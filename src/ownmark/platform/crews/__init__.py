"""Who does the heavy work on a file: this process, a pool of children, or a Ray cluster.

Work is a plain function of its arguments. It is never given the vault's key or the ledger.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

from ownmark.errors import UsageError, require

T = TypeVar("T")

MAX_JOBS = 1024


class Crew:
    """This process alone."""

    slots = 1

    @property
    def busy(self) -> bool:
        """Whether it has work in hand for when a worker finishes."""
        return False

    def share(self, value: T) -> T:
        """Among the arguments of later work, it is sent to each worker only once."""
        return value

    def call(self, work: Callable[..., T], *arguments: Any) -> T:
        return work(*arguments)

    def each(
        self,
        work: Callable[[Sequence[Any], Path], Iterator[T]],
        items: Sequence[Any],
        scratch: Path,
        most: int,
    ) -> Iterator[list[T]]:
        """A result for each item, in parts of `most` at most. Their files are in `scratch`."""
        return ([result] for result in work(items, scratch))

    def stop(self) -> None:
        """Work that is under way, and any later, fails at once."""


def cores() -> int:
    import joblib

    return int(joblib.cpu_count())  # which heeds a container's quota


def check(jobs: int | None, ray: str | None) -> None:
    if jobs is not None and not 1 <= jobs <= MAX_JOBS:
        raise UsageError(f"--jobs is from 1 to {MAX_JOBS}, not {jobs}.")
    if ray is not None:
        require("ray", "--ray")


def hired(
    jobs: int | None, ray: str | None, files: int, tasks: int, *, batch: bool
) -> AbstractContextManager[Crew]:
    """For this many files, whose work can be cut into at most this many tasks.

    Even a batch's lone worker is a child, so that a file which crashes a decoder fails alone.
    """
    if ray is not None:
        from ownmark.platform.crews.cluster import Cluster

        return Cluster(ray, jobs, files)
    slots = min(jobs or cores(), tasks)
    if slots == 1 and not batch:
        return nullcontext(Crew())
    from ownmark.platform.crews.pool import Pool

    return Pool(slots, files)
