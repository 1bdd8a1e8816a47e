"""What a suspect model is tested against: each source's layers, and its copies' keys."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from ownmark.keys import Key
from ownmark.registry.draws import unseal
from ownmark.registry.records import Draw, Issue, Patterns
from ownmark.schemes.trigger.layers import Layers
from ownmark.schemes.trigger.patterns import Header, PatternSet

if TYPE_CHECKING:
    from ownmark.registry.ledger import Ledger


@dataclass(frozen=True)
class Target:
    layers: Layers
    draws: list[Draw]
    keys: list[Key]  # one for each draw
    issues: list[Issue]

    @property
    def name(self) -> str:
        return self.draws[0].name

    @property
    def header(self) -> Header:
        return self.layers.working.header


def layers_of(key: Key, ledger: "Ledger", draw: Draw) -> Layers:
    found = ledger.find(Patterns, name=draw.name, source=draw.source)
    record = next(each for each in found if each.digest == draw.patterns)
    return Layers(
        PatternSet.from_bytes(unseal(key, ledger, record)), partial(unseal, key, ledger, record)
    )


def load_targets(key: Key, ledger: "Ledger", name: str | None = None) -> list[Target]:
    """Newest first."""
    targets = []
    for record in reversed(ledger.find(Patterns, name=name, scheme="trigger")):
        where = {"name": record.name, "source": record.source}
        by_id = {d.copy_id: d for d in ledger.find(Draw, **where) if d.patterns == record.digest}
        issues = [issue for issue in ledger.find(Issue, **where) if issue.copy_id in by_id]
        draws = list(by_id.values())
        keys = [draw.key(key) for draw in draws]
        targets.append(Target(layers_of(key, ledger, draws[0]), draws, keys, issues))
    return targets
