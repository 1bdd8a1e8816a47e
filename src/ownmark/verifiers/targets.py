"""What a suspect model is tested against: each source's patterns and its copies' labels."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ownmark.keys import Key
from ownmark.registry.draws import unseal
from ownmark.registry.records import Draw, Issue, Patterns
from ownmark.schemes.trigger.patterns import PatternSet

if TYPE_CHECKING:
    from ownmark.registry.ledger import Ledger


@dataclass(frozen=True)
class Target:
    name: str
    patterns: PatternSet
    draws: list[Draw]
    labels: NDArray[np.int64]  # (draws, patterns)
    issues: list[Issue]

    @classmethod
    def of(cls, key: Key, patterns: PatternSet, draws: list[Draw], issues: list[Issue]) -> "Target":
        labels = np.stack([patterns.labels(draw.key(key)) for draw in draws])
        return cls(draws[0].name, patterns, draws, labels, issues)


def load_targets(key: Key, ledger: "Ledger", name: str | None = None) -> list[Target]:
    """Newest first."""
    targets = []
    for record in reversed(ledger.find(Patterns, name=name, scheme="trigger")):
        where = {"name": record.name, "source": record.source}
        draws = {d.copy_id: d for d in ledger.find(Draw, **where) if d.patterns == record.digest}
        issues = [issue for issue in ledger.find(Issue, **where) if issue.copy_id in draws]
        patterns = PatternSet.from_bytes(unseal(key, ledger, record))
        targets.append(Target.of(key, patterns, list(draws.values()), issues))
    return targets
