"""The ledger's documents, each part unsealed when it is first needed."""

from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from ownmark.keys import Key
from ownmark.registry.draws import unseal
from ownmark.registry.records import Decoder, Draw, Issue, Patterns
from ownmark.schemes.font import record
from ownmark.schemes.font.record import Index, Layout, Manifest
from ownmark.schemes.font.search import Library
from ownmark.schemes.font.weights import Network, shipped

if TYPE_CHECKING:
    from ownmark.registry.ledger import Ledger

_LAYOUTS_KEPT = 8


@dataclass
class _Layouts:
    packed: list[bytes]

    def __call__(self, document: int) -> Layout:
        return _layout_of(self.packed[document])


@lru_cache(_LAYOUTS_KEPT)
def _layout_of(packed: bytes) -> Layout:
    return record.unpacked(Layout, packed)


@dataclass
class Shelf:
    key: Key
    ledger: "Ledger"
    name: str | None
    copies: int  # all that were drawn
    _draws: dict[int, list[tuple[Draw, Key]]] = field(default_factory=dict)

    @classmethod
    def open(cls, key: Key, ledger: "Ledger", name: str | None, kept: dict[str, Any]) -> "Shelf":
        """`kept` holds the last one. The ledger only grows, so the same count is the same shelf."""
        copies = ledger.count(Draw, name=name, scheme="font")
        last: Shelf | None = kept.get("shelf")
        if last is None or (last.key, last.name, last.copies) != (key, name, copies):
            last = kept["shelf"] = cls(key, ledger, name, copies)
        last.ledger = ledger
        return last

    @cached_property
    def records(self) -> list[Patterns]:
        return list(dict.fromkeys(self.ledger.find(Patterns, name=self.name, scheme="font")))

    @cached_property
    def manifests(self) -> list[Manifest]:
        return [record.unpacked(Manifest, self._part(n, None)) for n in range(len(self.records))]

    @cached_property
    def library(self) -> Library:
        @lru_cache(_LAYOUTS_KEPT)
        def layout(document: int) -> Layout:
            return record.unpacked(Layout, self._part(document, self.manifests[document].layout))

        indexes = (self._part(n, each.index) for n, each in enumerate(self.manifests))
        return Library([record.unpacked(Index, each) for each in indexes], layout)

    def portable(self) -> Library:
        """For a worker, which has no ledger to unseal from."""
        packed = [self._part(n, each.layout) for n, each in enumerate(self.manifests)]
        library = copy(self.library)
        library.layout = _Layouts(packed)
        return library

    def master(self, document: int) -> bytes:
        return self._part(document, self.manifests[document].master)

    def draws(self, document: int) -> list[tuple[Draw, Key]]:
        if document not in self._draws:
            own = self.records[document]
            found = dict.fromkeys(self.ledger.find(Draw, name=own.name, source=own.source))
            self._draws[document] = [
                (d, d.key(self.key)) for d in found if d.patterns == own.digest
            ]
        return self._draws[document]

    def pages(self, document: int) -> int:
        """As its copies' records have it, in clear."""
        issues = (self.ledger.find(Issue, copy_id=d.copy_id) for d, _ in self.draws(document))
        return next((int(each[0].quality["pages"]) for each in issues if each), 1)

    def decoder(self) -> tuple[Network, set[str]]:
        """The newest, and the copies that it was tuned on."""
        if not (tuned := self.ledger.find(Decoder, scheme="font")):
            return shipped("decoder"), set()
        return Network(unseal(self.key, self.ledger, tuned[-1])), set(tuned[-1].seen)

    def _part(self, document: int, digest: str | None) -> bytes:
        return unseal(self.key, self.ledger, self.records[document], digest)
