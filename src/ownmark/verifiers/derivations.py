"""Copies that were made from other copies, and what that means for a finding.

Such a copy holds the earlier one's mark too, though the earlier recipient never had it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from ownmark.registry.records import Derivation, Issue
from ownmark.verifiers.findings import Finding, RelatedCopy

if TYPE_CHECKING:
    from ownmark.registry.ledger import Ledger


def earlier_copies(ledger: "Ledger", copy: str) -> tuple[RelatedCopy, ...]:
    """Return the copies that this one was made from, the nearest first."""

    def parents(issue: Issue) -> Iterator[Issue]:
        for each in ledger.find(Derivation, name=issue.name, source=issue.source):
            yield from ledger.find(Issue, copy_id=each.copy_id)
        if issue.origin_sha256:  # The source may be an issued file, to the byte.
            yield from ledger.find(Issue, sha256=issue.origin_sha256)

    return _reachable(ledger, copy, parents)


def later_copies(ledger: "Ledger", copy: str) -> tuple[RelatedCopy, ...]:
    """Return the copies that were made from this one, the nearest first."""

    def children(issue: Issue) -> Iterator[Issue]:
        for each in ledger.find(Derivation, copy_id=issue.copy_id):
            yield from ledger.find(Issue, name=each.name, source=each.source)
        yield from ledger.find(Issue, origin_sha256=issue.sha256)

    return _reachable(ledger, copy, children)


def with_derivations(ledger: "Ledger", finding: Finding) -> Finding:
    """Drop each match that a later matching copy explains, and say how the others are related."""
    via = {match.copy: earlier_copies(ledger, match.copy) for match in finding.matches}
    explained = {each.copy for earlier in via.values() for each in earlier}
    matches = tuple(
        replace(match, via=via[match.copy], derived=later_copies(ledger, match.copy))
        for match in finding.matches
        if match.copy not in explained
    )
    if not matches or matches[0].copy == finding.matches[0].copy:
        return replace(finding, matches=matches)
    first = matches[0]  # The finding's own figures were those of a match that is now dropped.
    scores = {"candidates": finding.scores["candidates"], **first.scores}
    finding = replace(finding, name=first.name, scheme=first.scheme, message=first.message)
    return replace(finding, matches=matches, log10_p=first.log10_p, scores=scores)


def _reachable(
    ledger: "Ledger", copy: str, neighbours: Callable[[Issue], Iterator[Issue]]
) -> tuple[RelatedCopy, ...]:
    found: dict[str, Issue] = {}
    waiting = ledger.find(Issue, copy_id=copy)
    while waiting:
        for issue in neighbours(waiting.pop(0)):
            if issue.copy_id != copy and issue.copy_id not in found:
                found[issue.copy_id] = issue
                waiting.append(issue)
    return tuple(RelatedCopy(each.recipient, each.copy_id) for each in found.values())
