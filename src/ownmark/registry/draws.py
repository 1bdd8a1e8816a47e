"""Fix each copy's test bits in the ledger, before anything is embedded."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from ownmark.errors import LedgerError
from ownmark.keys import Key
from ownmark.registry.ledger import Ledger
from ownmark.registry.records import Draw, Patterns, Record, Sealed, pattern_key
from ownmark.schemes import SCHEMES

IMAGES = "images"
"""The name that images have unless told otherwise."""

SHARED = ""
"""In place of a source's digest, for patterns that serve every source of a name."""

_GENERATION = 1


def drawing_key(key: Key, name: str, source: str = SHARED) -> Key:
    """What patterns are drawn from. It needs no ledger."""
    return pattern_key(key, name, _GENERATION).derive("source", source)


def unseal(key: Key, ledger: Ledger, record: Sealed, part: str | None = None) -> bytes:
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
    ledger: Ledger,
    name: str,
    scheme: str,
    source: str,
    recipients: Sequence[str],
    make_patterns: Callable[[Key], bytes],
    message: str | None = None,
    parts: Sequence[bytes] = (),
) -> tuple[bytes, list[Draw]]:
    """The source's patterns and each recipient's draw. A rerun gets those of the first run.

    `parts` are sealed beside new patterns.
    """
    scope = SHARED if SCHEMES[scheme].kind == "image" else source
    base = SCHEMES[scheme].patterns
    with ledger.exclusive():
        fresh: list[Record] = []
        sealed = {}
        if recorded := ledger.find(Patterns, name=name, scheme=base, source=scope):
            record = recorded[0]
            patterns = unseal(key, ledger, record)
        else:
            patterns = make_patterns(drawing_key(key, name, scope))
            record = Patterns(
                name=name,
                generation=_GENERATION,
                source=scope,
                scheme=base,
                format=SCHEMES[base].format,
                digest=hashlib.sha256(patterns).hexdigest(),
            )
            fresh.append(record)
            for part in (patterns, *parts):
                sealed[hashlib.sha256(part).hexdigest()] = record.key(key).seal(part)
        subject: dict[str, Any] = record.subject() | {"source": source, "scheme": scheme}
        subject.update(format=SCHEMES[scheme].format, message=message)
        draws = [
            Draw(**subject, recipient=recipient, patterns=record.digest).identified(key)
            for recipient in recipients
        ]
        known = set(ledger.find(Draw, name=name, source=source))
        fresh += [each for each in draws if each not in known]
        if fresh:
            ledger.append(key, fresh, sealed)
    return patterns, draws
