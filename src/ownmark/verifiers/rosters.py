"""The test bits of every copy that one template made, packed so that all can be scored at once.

Deriving them for half a million copies takes most of a minute. So they are kept in the index,
sealed, in stretches that were each made from signed records.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ownmark.keys import Key
from ownmark.registry.records import Draw, Patterns
from ownmark.registry.summaries import summary_of
from ownmark.schemes.ring.template import TEST_BITS, Signs, Template

if TYPE_CHECKING:
    from ownmark.registry.ledger import Ledger

_ROW = np.dtype([("id", ">u8"), ("bits", "u1", TEST_BITS // 8)])
_SIGNS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1).astype(np.float32) * 2 - 1
_MANY = 20_000  # copies, from which a table for two bytes at a time pays


@dataclass(frozen=True)
class Roster:
    content: bytes

    @classmethod
    def load(
        cls, key: Key, ledger: "Ledger", record: Patterns, template: Template, scheme: str
    ) -> "Roster":
        topic = f"{scheme} {record.digest}"
        sealing = record.key(key).derive("roster", topic)

        def row(draw: Draw) -> bytes:
            return _row(key, draw, template) if draw.patterns == record.digest else b""

        return cls(summary_of(ledger, topic, sealing, Draw, row, name=record.name, scheme=scheme))

    def __len__(self) -> int:
        return len(self.content) // _ROW.itemsize

    def __getstate__(self) -> dict[str, bytes]:
        return {"content": self.content}

    def at(self, address: str) -> NDArray[np.intp]:
        """The rows whose ids begin with these hex digits."""
        low, high = (np.uint64(int(address.ljust(16, each), 16)) for each in "0f")
        return np.flatnonzero((self._ids >= low) & (self._ids <= high))

    def closest(self, scores: NDArray[np.float64], count: int) -> NDArray[np.intp]:
        """The rows that agree best, by the sum of sign times score."""
        if len(self) <= count:
            return np.arange(len(self))
        tables = (scores / (np.abs(scores).max() or 1)).astype(np.float32).reshape(-1, 8) @ _SIGNS.T
        if len(self) >= _MANY:
            tables = (tables[1::2, :, None] + tables[::2, None]).reshape(len(tables) // 2, -1)
        totals = np.zeros(len(self), np.float32)
        for table, column in zip(tables, self._columns, strict=True):
            totals += table.take(column, mode="clip")
        return np.argpartition(totals, -count)[-count:]

    def copies(self, rows: NDArray[np.intp]) -> tuple[list[str], Signs]:
        chosen = self._rows[rows]
        signs = np.unpackbits(chosen["bits"], 1).astype(np.int8) * 2 - 1
        return [f"{each:016x}" for each in chosen["id"].tolist()], signs

    @property
    def _rows(self) -> NDArray[np.void]:
        return np.frombuffer(self.content, _ROW)

    @cached_property
    def _ids(self) -> NDArray[np.uint64]:
        return self._rows["id"].astype(np.uint64)

    @cached_property
    def _columns(self) -> NDArray[np.unsignedinteger]:
        bits = np.ascontiguousarray(self._rows["bits"])
        return np.ascontiguousarray((bits.view("<u2") if len(self) >= _MANY else bits).T)


def _row(key: Key, draw: Draw, template: Template) -> bytes:
    bits = np.packbits(template.test_bits(draw.key(key)) > 0)
    return bytes.fromhex(draw.copy_id) + bits.tobytes()
