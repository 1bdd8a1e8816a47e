"""Fix each copy's test bits in the ledger, before anything is embedded."""

import base64
import hashlib
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ownmark.errors import LedgerError
from ownmark.keys import Key
from ownmark.registry import stamps
from ownmark.registry.records import Disclosure, Draw, Patterns, Record, Sealed, Stamp, pattern_key
from ownmark.schemes import SCHEMES

if TYPE_CHECKING:
    from ownmark.registry.ledger import Ledger

IMAGES = "images"
"""The name that images have unless told otherwise."""

SHARED = ""
"""In place of a source's digest, for patterns that serve every source of a name."""

MakePatterns = Callable[[Key], Sequence[bytes]]
"""From a key to the patterns, and then any parts to seal beside them."""


def drawing_key(key: Key, name: str, generation: int = 1, source: str = SHARED) -> Key:
    """What patterns are drawn from. It needs no ledger."""
    return pattern_key(key, name, generation).derive("source", source)


def unseal(key: Key, ledger: "Ledger", record: Sealed, part: str | None = None) -> bytes:
    """The record's content, or a further part whose digest that content gives."""
    digest = part or record.digest
    if record.format > SCHEMES[record.scheme].format:
        raise LedgerError(f"{record.name} was marked by a newer Ownmark. Upgrade to read it.")
    content = record.key(key).unseal(ledger.sealed(record, digest))
    if hashlib.sha256(content).hexdigest() != digest:
        raise LedgerError(f"A sealed file of {record.name} was swapped for another.")
    return content


def draw(
    key: Key,
    ledger: "Ledger",
    name: str,
    scheme: str,
    source: str,
    recipients: Sequence[str],
    make_patterns: MakePatterns,
    message: str | None = None,
    tsa: str | None = None,
) -> tuple[bytes, list[Draw]]:
    """The source's patterns and each recipient's draw. A rerun gets those of the first run.

    With `tsa`, every draw has a timestamp.
    """
    scope = SHARED if SCHEMES[scheme].kind == "image" else source
    with ledger.exclusive(source):
        entry = _Entry(key, ledger, name, scheme, scope)
        if record := entry.patterns.get(None):
            patterns = unseal(key, ledger, record)
        else:
            record, patterns = entry.add_patterns(make_patterns)
        draws = {
            each.recipient: each
            for each in ledger.find(Draw, name=name, source=source, scheme=scheme)
            if (each.patterns, each.message) == (record.digest, message) and (each.nonce or not tsa)
        }
        new = {each: record for each in recipients if each not in draws}
        draws |= entry.append(source, new, message, tsa)
    return patterns, [draws[each] for each in recipients]


def draw_apart(
    key: Key,
    ledger: "Ledger",
    name: str,
    scheme: str,
    source: str,
    recipients: Sequence[str],
    make_patterns: MakePatterns,
    tsa: str | None = None,
) -> list[Draw]:
    """Each recipient's draw, on patterns that no other recipient has.

    A recipient who already has a draw keeps it, whichever patterns it is on.
    """
    with ledger.exclusive(source):
        entry = _Entry(key, ledger, name, scheme, source)
        draws = {
            each.recipient: each
            for each in ledger.find(Draw, name=name, source=source, scheme=scheme)
            if each.generation == entry.generation and (each.nonce or not tsa)
        }
        new = {
            each: entry.patterns.get(each) or entry.add_patterns(make_patterns, each)[0]
            for each in recipients
            if each not in draws
        }
        draws |= entry.append(source, new, None, tsa)
    return [draws[each] for each in recipients]


class _Entry:
    """Collects new patterns, and appends them to the ledger with the draws that use them."""

    def __init__(self, key: Key, ledger: "Ledger", name: str, scheme: str, scope: str) -> None:
        self._key, self._ledger = key, ledger
        self._name, self._scheme, self._scope = name, scheme, scope
        self._records: list[Record] = []
        self._sealed: dict[str, bytes] = {}
        where = {"name": name, "scheme": SCHEMES[scheme].patterns, "source": scope}
        # A document's twins are in every copy for all to see, so a bundle discloses none.
        disclosed = [] if SCHEMES[scheme].kind == "document" else ledger.find(Disclosure, **where)
        self.generation = 1 + max((each.generation for each in disclosed), default=0)
        self.patterns = {  # The shared ones have no recipient.
            each.recipient: each
            for each in reversed(ledger.find(Patterns, **where))
            if each.generation == self.generation
        }

    def add_patterns(
        self, make: MakePatterns, recipient: str | None = None
    ) -> tuple[Patterns, bytes]:
        key = drawing_key(self._key, self._name, self.generation, self._scope)
        patterns, *parts = make(key if recipient is None else key.derive("recipient", recipient))
        base = SCHEMES[self._scheme].patterns
        record = Patterns(
            name=self._name,
            generation=self.generation,
            source=self._scope,
            scheme=base,
            format=SCHEMES[base].format,
            digest=hashlib.sha256(patterns).hexdigest(),
            recipient=recipient,
        )
        self._records.append(record)
        for part in (patterns, *parts):
            self._sealed[hashlib.sha256(part).hexdigest()] = record.key(self._key).seal(part)
        return record, patterns

    def append(
        self, source: str, recipients: Mapping[str, Patterns], message: str | None, tsa: str | None
    ) -> dict[str, Draw]:
        """Draw for each recipient on the patterns given for them, and write the entry."""
        key, scheme = self._key, self._scheme
        own: dict[str, Any] = {"source": source, "scheme": scheme, "format": SCHEMES[scheme].format}
        new = [
            Draw(**record.subject() | own, message=message, patterns=record.digest, recipient=each)
            for each, record in recipients.items()
        ]
        if tsa:  # A timestamp commits to one set of patterns.
            groups = [list(group) for _, group in groupby(new, lambda each: each.patterns)]
            stamped = [(group, _stamp(key, group, tsa)) for group in groups]
            self._records += [stamp for _, stamp in stamped]
            new = [d.model_copy(update={"nonce": s.nonce}) for group, s in stamped for d in group]
        new = [each.identified(key) for each in new]
        if self._records or new:
            self._ledger.append(key, [*self._records, *new], self._sealed)
        return {each.recipient: each for each in new}


def _stamp(key: Key, draws: Sequence[Draw], tsa: str) -> Stamp:
    leaves = sorted(stamps.leaf(each.seed(key), each) for each in draws)
    message = stamps.commitment(key.public, draws[0], leaves)
    reply = stamps.request(tsa, message)
    return Stamp(
        **draws[0].subject(),
        nonce=stamps.nonce_of(reply, message),
        reply=base64.b64encode(reply).decode(),
        leaves=tuple(leaves),
    )
