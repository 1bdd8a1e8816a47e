"""Rows that are worked out from signed records once, and then kept sealed in the index."""

from collections.abc import Callable
from itertools import groupby
from typing import TYPE_CHECKING, TypeVar

from ownmark.keys import Key
from ownmark.registry.records import Record

if TYPE_CHECKING:
    from ownmark.registry.ledger import Ledger

R = TypeVar("R", bound=Record)

_FEW_ENTRIES, _FEW_ROWS, _STRETCH = 8, 200, 20_000


def summary_of(
    ledger: "Ledger",
    topic: str,
    sealing: Key,
    kind: type[R],
    row: Callable[[R], bytes],
    **where: str | None,
) -> bytes:
    """Return the rows of all such records, joined. Only those of new entries are worked out."""
    with ledger.exclusive():
        kept = ledger.index.memos(topic)
        parts = [sealing.unseal(content) for _, content in kept]
        rest = ledger.since(kept[-1][0] if kept else 0, kind, **where)
        rows: list[bytes] = []
        entries = number = 0
        for number, own in groupby(rest, lambda each: each[0]):
            entries += 1
            rows += [row(record) for _, record in own]
            if len(rows) >= _STRETCH:
                parts.append(b"".join(rows))
                ledger.index.keep(topic, number, sealing.seal(parts[-1]))
                rows, entries = [], 0
        if entries >= _FEW_ENTRIES or len(rows) >= _FEW_ROWS:
            ledger.index.keep(topic, number, sealing.seal(b"".join(rows)))
    return b"".join([*parts, *rows])
