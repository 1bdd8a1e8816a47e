"""What a suspect model is tested against: each source's layers, and its copies' keys."""

from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

from ownmark.keys import Key
from ownmark.registry.draws import unseal
from ownmark.registry.records import Derivation, Draw, Issue, Patterns
from ownmark.schemes.trigger.layers import Layers
from ownmark.schemes.trigger.patterns import Header, PatternSet
from ownmark.verifiers.derivations import later_copies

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
    return _layers(key, ledger, next(each for each in found if each.digest == draw.patterns))


def _layers(key: Key, ledger: "Ledger", record: Patterns) -> Layers:
    working = PatternSet.from_bytes(unseal(key, ledger, record))
    return Layers(working, partial(unseal, key, ledger, record))


def load_targets(key: Key, ledger: "Ledger", name: str | None = None) -> list[Target]:
    """Newest first. A source has several where each of its copies has patterns of its own."""

    @cache
    def records(name: str, source: str) -> tuple[list[Draw], list[Issue]]:
        where = {"name": name, "source": source}
        return ledger.find(Draw, **where), ledger.find(Issue, **where)

    targets = []
    for record in reversed(ledger.find(Patterns, name=name, scheme="trigger")):
        drawn, issued = records(record.name, record.source)
        by_id = {each.copy_id: each for each in drawn if each.patterns == record.digest}
        draws, issues = list(by_id.values()), [each for each in issued if each.copy_id in by_id]
        keys = [draw.key(key) for draw in draws]
        targets.append(Target(_layers(key, ledger, record), draws, keys, issues))
    return targets


def with_later_targets(key: Key, ledger: "Ledger", targets: list[Target]) -> list[Target]:
    """Add those of the copies that were made from these, under whatever name.

    A later copy holds the earlier mark too. Left out, its leak would name the earlier recipient.
    """
    own = {issue.copy_id for target in targets for issue in target.issues}
    marked_again = own & {each.copy_id for each in ledger.find(Derivation)}
    later = {each.copy for copy in marked_again for each in later_copies(ledger, copy)} - own
    names = {issue.name for copy in later for issue in ledger.find(Issue, copy_id=copy)}
    others = (target for name in sorted(names) for target in load_targets(key, ledger, name))
    return targets + [each for each in others if later & {issue.copy_id for issue in each.issues}]
