"""Fix each copy's test bits in the ledger, before anything is embedded."""

from collections.abc import Callable, Sequence

from ownmark.errors import LedgerError
from ownmark.keys import Key
from ownmark.registry.ledger import Ledger
from ownmark.registry.records import Draw, Patterns, Record, pattern_key
from ownmark.schemes.trigger.patterns import FORMAT, PatternSet

_GENERATION = 1


def open_patterns(key: Key, ledger: Ledger, record: Patterns) -> PatternSet:
    if record.format > FORMAT:
        raise LedgerError(f"{record.name} was marked by a newer Ownmark. Upgrade to read it.")
    patterns = PatternSet.from_bytes(record.key(key).unseal(ledger.sealed(record)))
    if patterns.digest != record.digest:
        raise LedgerError(f"The sealed patterns of {record.name} were swapped for others.")
    return patterns


def draw(
    key: Key,
    ledger: Ledger,
    name: str,
    source: str,
    recipients: Sequence[str],
    make_patterns: Callable[[Key], PatternSet],
) -> tuple[PatternSet, list[Draw]]:
    """The source's patterns and each recipient's draw. A rerun gets those of the first run."""
    with ledger.exclusive():
        fresh: list[Record] = []
        sealed = {}
        if recorded := ledger.find(Patterns, name=name, source=source):
            record = recorded[0]
            patterns = open_patterns(key, ledger, record)
        else:
            patterns = make_patterns(pattern_key(key, name, _GENERATION).derive("source", source))
            record = Patterns(
                name=name,
                generation=_GENERATION,
                source=source,
                scheme="trigger",
                format=FORMAT,
                digest=patterns.digest,
            )
            fresh.append(record)
            sealed[record.digest] = record.key(key).seal(patterns.content)
        draws = [
            Draw(**record.subject(), recipient=recipient, patterns=record.digest).identified(key)
            for recipient in recipients
        ]
        known = set(ledger.find(Draw, name=name, source=source))
        fresh += [each for each in draws if each not in known]
        if fresh:
            ledger.append(key, fresh, sealed)
    return patterns, draws
