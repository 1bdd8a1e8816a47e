"""What a worker is given to make a copy, and what it gives back."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ownmark.errors import OutputError, RefusedError
from ownmark.media.sources import File
from ownmark.registry.records import Draw

_MOST_BYTES, _MOST_COPIES = 1 << 30, 500


@dataclass(frozen=True)
class Ticket:
    draw: Draw
    output: str
    secret: Any  # this copy's test bits, or else its key


@dataclass(frozen=True)
class Made:
    """A copy that has read back, and lies in a scratch folder."""

    draw: Draw
    staged: File
    output: str
    quality: dict[str, float]
    model: Any = None
    thumbnail: tuple[bytes, int] | None = None  # of an image's source, with the pattern's step
    notes: tuple[str, ...] = ()  # what the copy lacks of its source


@dataclass(frozen=True)
class Unmade:
    draw: Draw
    reason: str


def attempted(make: Callable[[Ticket], Made], tickets: Iterable[Ticket]) -> Iterator[Made | Unmade]:
    for ticket in tickets:
        try:
            yield make(ticket)
        except (RefusedError, OutputError) as error:
            yield Unmade(ticket.draw, str(error))


def at_a_time(size: int) -> int:
    """How many copies of a source of this size a worker makes before any is handed over."""
    return max(min(_MOST_BYTES // (size + 1), _MOST_COPIES), 1)
