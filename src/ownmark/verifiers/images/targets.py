"""What a suspect picture is tested against: each name's template, and its copies' bits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ownmark.keys import Key
from ownmark.registry.draws import drawing_key, unseal
from ownmark.registry.records import Derivation, Draw, Patterns
from ownmark.schemes import schemes_of
from ownmark.schemes.ring.template import Template, template_of
from ownmark.verifiers.rosters import Roster

if TYPE_CHECKING:
    from ownmark.registry.ledger import Ledger


@dataclass(frozen=True)
class Target:
    """The template that all images of one name share, and the draws made with it."""

    name: str
    template: Template
    drawing_key: Key
    rosters: dict[str, Roster]  # by scheme
    copies: int  # of its name, in every generation
    marked_again: frozenset[str]  # the copies, of any name, that later copies were made from


def schemes_in(targets: Sequence[Target]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(scheme for each in targets for scheme in each.rosters))


def templates(key: Key, ledger: "Ledger", name: str | None = None) -> dict[Patterns, Template]:
    """Newest first."""
    records = reversed(ledger.find(Patterns, name=name, scheme="ring"))
    return {record: template_of(unseal(key, ledger, record)) for record in records}


def load_targets(
    key: Key,
    ledger: "Ledger",
    name: str | None = None,
    scheme: str | None = None,
    kept: dict[str, Any] | None = None,
) -> list[Target]:
    """`kept` holds the last ones. The ledger only grows, so the same counts give the same."""
    schemes, kept = [scheme] if scheme else schemes_of("image"), {} if kept is None else kept
    counts = [ledger.count(Draw, name=name, scheme=each) for each in schemes]
    state = key, name, scheme, counts, ledger.count(Derivation)
    if kept.get("targets", [None])[0] != state:
        targets, again = [], frozenset(each.copy_id for each in ledger.find(Derivation))
        for record, template in templates(key, ledger, name).items():
            rosters = {
                s: r for s in schemes if (r := Roster.load(key, ledger, record, template, s))
            }
            # Counted after the rosters are read, so that none holds a copy which is not counted.
            copies = sum(ledger.count(Draw, name=record.name, scheme=each) for each in schemes)
            own = drawing_key(key, record.name, record.generation)
            if rosters:
                targets.append(Target(record.name, template, own, rosters, copies, again))
        kept["targets"] = state, targets
    return list(kept["targets"][1])
