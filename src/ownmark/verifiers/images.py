"""Read a suspect image, and decide."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from ownmark.keys import Key
from ownmark.media.brightness import Picture
from ownmark.registry.draws import unseal
from ownmark.registry.ledger import Ledger
from ownmark.registry.records import Draw, Issue, Original, Patterns
from ownmark.schemes.ring import informed, likeness, reading, views
from ownmark.schemes.ring.reading import Reading
from ownmark.schemes.ring.template import ADDRESS_BYTES, Signs, Template, decode_address
from ownmark.significance import DEFAULT_ALPHA, Rule, score_bound
from ownmark.verifiers.findings import Finding, Match, Verdict

READABLE_SIDE = 200
"""Below this, finding nothing says nothing."""

_LEAST_SIDE = 48
_SCORED = 32  # of the ledger's copies, those that agree best
_UNMIXED_NC = 0.9
_EARLIER_ALPHA, _EARLIER_PILOT = 1e-4, 5


@dataclass(frozen=True)
class Target:
    """The template that all images of one name share, and the draws made with it."""

    name: str
    template: Template
    copies: int
    _key: Key
    _ledger: Ledger

    def at(self, address: bytes) -> tuple[list[Draw], Signs]:
        return self._with_bits(self._ledger.find(Draw, name=self.name, address=address.hex()))

    @cached_property
    def everyone(self) -> tuple[list[Draw], Signs]:
        return self._with_bits(self._ledger.find(Draw, name=self.name, scheme="ring"))

    def _with_bits(self, draws: list[Draw]) -> tuple[list[Draw], Signs]:
        draws = [draw for draw in dict.fromkeys(draws) if draw.patterns == self.template.digest]
        return draws, np.array([self.template.test_bits(draw.key(self._key)) for draw in draws])


@dataclass(frozen=True)
class Examination:
    finding: Finding
    copies: int
    reading: Reading | None = None
    template: Template | None = None


@dataclass(frozen=True)
class _Trial:
    target: Target
    reading: Reading
    ranked: list[tuple[float, Draw, float]]  # corrected bound, draw and nc, the closest first


def address_of(draw: Draw) -> bytes:
    return bytes.fromhex(draw.copy_id)[:ADDRESS_BYTES]


def load_targets(key: Key, ledger: Ledger, name: str | None = None) -> list[Target]:
    """Newest first."""
    records = dict.fromkeys(reversed(ledger.find(Patterns, name=name, scheme="ring")))
    return [
        Target(
            record.name,
            Template(unseal(key, ledger, record)),
            ledger.count(Draw, name=record.name, scheme="ring"),
            key,
            ledger,
        )
        for record in records
    ]


def examine(
    key: Key,
    ledger: Ledger,
    targets: Sequence[Target],
    picture: Picture,
    label: str,
    *,
    alpha: float = DEFAULT_ALPHA,
    original: informed.Original | None = None,
    quickly: bool = False,
) -> Examination:
    """`original` must be known to be unmarked: subtracting a copy would inject its bits."""
    copies = sum(target.copies for target in targets)
    # Every copy and alignment is counted before any is scored, even if an address picks one.
    rule = Rule(alpha, copies * (reading.ALIGNMENTS + (informed.ALIGNMENTS if original else 0)))
    trials: list[_Trial] = []
    for target, each in _readings(picture, targets, original, quickly):
        trials.append(_score(target, each, rule))
        if rule.accuses(trials[-1].ranked[0][0]):
            break

    finding = Finding(label, Verdict.NO_MATCH, alpha, scores={"candidates": rule.candidates})
    best = min(trials, key=lambda trial: trial.ranked[0][0], default=None)
    if best and rule.accuses(best.ranked[0][0]):
        finding = _accuse(key, ledger, _scored(finding, best), best, rule)
    elif found := [trial for trial in trials if trial.reading.found]:
        bound = best.ranked[0][0] if best else 0
        best = max(found, key=lambda trial: trial.reading.chips.pilot)
        finding = replace(_scored(finding, best), log10_p=bound).doubted(
            "It carries our template, but too little of any one copy's mark to name a recipient."
            + ("" if original else " Try --original.")
        )
    else:
        finding = replace(finding, log10_p=best.ranked[0][0] if best else 0)
        if min(picture.size) < _LEAST_SIDE or np.prod(picture.size) < READABLE_SIDE**2:
            finding = finding.doubted(
                f"At {picture.size[0]}x{picture.size[1]} it is too small to read. Finding no mark "
                f"means something from {READABLE_SIDE}x{READABLE_SIDE} up."
            )
        return Examination(finding, copies)
    return Examination(finding, copies, best.reading, best.target.template)


def earlier_mark(
    key: Key, ledger: Ledger, picture: Picture, digest: str, *, quickly: bool
) -> str | None:
    """Whose mark a picture already carries, if anybody's. Far laxer than an accusation."""
    if issues := ledger.find(Issue, sha256=digest):
        return f"It is the copy issued to {issues[0].recipient}."
    if not (targets := load_targets(key, ledger)):
        return None
    finding = examine(
        key, ledger, targets, picture, "", alpha=_EARLIER_ALPHA, quickly=quickly
    ).finding
    if finding.name:
        return finding.headline
    for target in [] if quickly else targets:
        for view in views.as_issued(picture):  # a negative would inject its bits as well
            if abs(reading.as_issued(view, target.template).chips.pilot) > _EARLIER_PILOT:
                return "It carries our template."
    return None


def _readings(
    picture: Picture, targets: Sequence[Target], original: informed.Original | None, quickly: bool
) -> Iterator[tuple[Target, Reading]]:
    if min(picture.size) < _LEAST_SIDE:
        return
    for target in targets:
        aided = informed.readings(picture, original, target.template) if original else ()
        for each in chain(aided, reading.readings(picture, target.template, quickly)):
            yield target, each


def _score(target: Target, each: Reading, rule: Rule) -> _Trial:
    scores = each.chips.test

    def ranked(draws: list[Draw], bits: NDArray[np.int8]) -> list[tuple[float, Draw, float]]:
        rows = np.argsort(-np.einsum("cb,b->c", bits, scores))[:_SCORED]
        bounds = rule.corrected(score_bound(bits[rows], scores)).tolist()
        return [
            (p, draws[r], reading.nc(bits[r], scores)) for p, r in zip(bounds, rows, strict=True)
        ]

    addressed = target.at(decode_address(each.chips.address))
    if addressed[0]:
        (bound, _, nc), *_ = closest = ranked(*addressed)
        if rule.accuses(bound) and nc >= _UNMIXED_NC:
            return _Trial(target, each, closest)
    return _Trial(target, each, ranked(*target.everyone))


def _scored(finding: Finding, trial: _Trial) -> Finding:
    bound, _, nc = trial.ranked[0]
    scores = {**finding.scores, "nc": round(nc, 4), "pilot": round(trial.reading.chips.pilot, 1)}
    return replace(finding, name=trial.target.name, scheme="ring", log10_p=bound, scores=scores)


def _accuse(key: Key, ledger: Ledger, finding: Finding, trial: _Trial, rule: Rule) -> Finding:
    matches, doubts, compared = [], [], []
    for bound, draw, _ in trial.ranked:
        if not rule.accuses(bound):
            break
        issues = ledger.find(Issue, copy_id=draw.copy_id)
        if not issues:
            doubts.append(f"It reads as copy {draw.copy_id} would, but that copy was never issued.")
            continue
        source = ledger.find(Original, name=draw.name, source=draw.source)[0]
        alike = likeness.Thumbnail(unseal(key, ledger, source)).likeness(trial.reading)
        if alike is not None and alike < likeness.ALIKE:
            doubts.append(
                f"It carries the mark of copy {draw.copy_id}, but shows different content from "
                "the picture that was marked. Somebody may have moved the mark onto it."
            )
            continue
        matches.append(Match(draw.recipient, draw.copy_id, bound, issues[0].origin))
        compared.append((source, alike))
    if not matches:
        return finding.doubted(doubts[0])

    source, alike = compared[0]
    scores = {**finding.scores, **trial.reading.geometry(source.step)}
    finding = replace(finding, verdict=Verdict.MATCH, matches=tuple(matches), scores=scores)
    if alike is None:
        return finding.noted(
            "It is too small or too plain to compare with the picture that was marked, so a mark "
            "moved onto it would not be noticed."
        )
    return replace(finding, scores={**scores, "likeness": round(alike, 3)})
