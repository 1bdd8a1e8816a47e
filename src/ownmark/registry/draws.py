"""Fix each copy's test bits in the ledger, before anything is embedded."""

import base64
import hashlib
from collections.abc import Callable, Sequence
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
    make_patterns: Callable[[Key], Sequence[bytes]],
    message: str | None = None,
    tsa: str | None = None,
) -> tuple[bytes, list[Draw]]:
    """The source's patterns and each recipient's draw. A rerun gets those of the first run.

    `make_patterns` gives them, and then any parts to seal beside them. With `tsa`, every draw has
    a timestamp.
    """
    scope = SHARED if SCHEMES[scheme].kind == "image" else source
    base = SCHEMES[scheme].patterns
    with ledger.exclusive(source):
        fresh: list[Record] = []
        sealed = {}
        where = {"name": name, "scheme": base, "source": scope}
        # A document's twins are in every copy for all to see, so a bundle discloses none.
        disclosed = [] if SCHEMES[scheme].kind == "document" else ledger.find(Disclosure, **where)
        generation = 1 + max((each.generation for each in disclosed), default=0)
        if recorded := [r for r in ledger.find(Patterns, **where) if r.generation == generation]:
            record = recorded[0]
            patterns = unseal(key, ledger, record)
        else:
            patterns, *parts = make_patterns(drawing_key(key, name, generation, scope))
            record = Patterns(
                name=name,
                generation=generation,
                source=scope,
                scheme=base,
                format=SCHEMES[base].format,
                digest=hashlib.sha256(patterns).hexdigest(),
            )
            fresh.append(record)
            for part in (patterns, *parts):
                sealed[hashlib.sha256(part).hexdigest()] = record.key(key).seal(part)

        draws = {
            each.recipient: each
            for each in ledger.find(Draw, name=name, source=source, scheme=scheme)
            if (each.patterns, each.message) == (record.digest, message) and (each.nonce or not tsa)
        }
        subject: dict[str, Any] = record.subject() | {"source": source, "scheme": scheme}
        subject.update(format=SCHEMES[scheme].format, message=message, patterns=record.digest)
        new = [Draw(**subject, recipient=each) for each in recipients if each not in draws]
        if new and tsa:
            fresh.append(stamp := _stamp(key, new, tsa))
            new = [each.model_copy(update={"nonce": stamp.nonce}) for each in new]
        new = [each.identified(key) for each in new]
        if fresh or new:
            ledger.append(key, [*fresh, *new], sealed)
    draws |= {each.recipient: each for each in new}
    return patterns, [draws[each] for each in recipients]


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
