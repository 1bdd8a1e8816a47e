"""Search one picture for the copies' marks. None of this needs the ledger, or names anybody."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ownmark.keys import Key
from ownmark.media.brightness import Picture, Size
from ownmark.media.parts import MIN_READ_SIDE
from ownmark.registry.draws import drawing_key
from ownmark.schemes.rdwt.payload import Payload
from ownmark.schemes.rdwt.reading import Detection, detect
from ownmark.schemes.ring import informed, reading
from ownmark.schemes.ring.extent import Overview
from ownmark.schemes.ring.likeness import Glimpse
from ownmark.schemes.ring.reading import Reading
from ownmark.schemes.ring.resemblance import Outline
from ownmark.schemes.ring.search import Maps
from ownmark.schemes.ring.template import Signs, Template, decode_address
from ownmark.significance import DEFAULT_ALPHA, Rule, nc, score_bound
from ownmark.verifiers.findings import WHOLE, Finding, Tested, Verdict
from ownmark.verifiers.images.targets import Target, schemes_in

Effort = Literal["first copy", "every region", "every reading"]
"""How far a search goes on once it has found a copy."""

_GENERATIONS = 3  # that are tried without a ledger, which would say how many there are
_SCORED = 32  # of the ledger's copies, those that agree best
_UNMIXED_NC = 0.9


@dataclass(frozen=True)
class Lead:
    """A copy whose bits a picture carries. Only the ledger can make a match of it."""

    copy: str
    bound: float
    scores: dict[str, float]
    message: str | None
    glimpse: Glimpse
    overview: Overview | None
    done: Maps


@dataclass(frozen=True)
class Examination:
    finding: Finding
    copies: int
    size: Size
    reading: Reading | None = None
    detection: Detection | None = None
    leads: Sequence[Lead] = ()  # the strongest first
    outline: Outline | None = None  # of a picture in which nothing was found


@dataclass(frozen=True)
class _Trial:
    """One reading's scores under one scheme."""

    target: Target
    reading: Reading
    scheme: str
    scores: NDArray[np.float64]
    detection: Detection | None = None
    ranked: Sequence[tuple[float, str, Signs]] = ()  # with corrected bounds, the closest first

    @property
    def bound(self) -> float:
        return self.ranked[0][0] if self.ranked else 0

    @property
    def message(self) -> str | None:
        return self.detection.payload.message if self.detection and self.detection.payload else None

    def against(
        self, address: str | None, rule: Rule, original: informed.Original | None
    ) -> "_Trial":
        """Where an original was subtracted, only the copies that were made from it count."""
        roster = self.target.rosters[self.scheme]
        rows = roster.at(address) if address else roster.closest(self.scores, _SCORED)
        if not len(rows):
            return self
        copies, bits = roster.copies(rows)
        order = np.argsort(-(bits @ self.scores), kind="stable")
        bounds = rule.corrected(score_bound(bits[order], self.scores)).tolist()
        ranked = [(p, copies[n], bits[n]) for p, n in zip(bounds, order, strict=True)]
        if original and original.copies is not None:
            ranked = [each for each in ranked if each[1] in original.copies]
        return replace(self, ranked=ranked)


def search(
    targets: Sequence[Target],
    picture: Picture,
    label: str,
    *,
    alpha: float = DEFAULT_ALPHA,
    original: informed.Original | None = None,
    tests: int = 1,
    effort: Effort = "every region",
) -> Examination:
    """A copy that later copies were made from never ends a search, whatever the `effort`.

    `tests` counts this suspect's parts and the kinds of mark in each, which all share alpha.
    """
    most = {each.name: each.copies for each in sorted(targets, key=lambda each: each.copies)}
    copies = sum(most.values())
    # Every copy and alignment is counted before any is scored, even if an address picks one.
    rule = Rule(alpha, tests * copies * most_readings(picture.size, original))
    leads: dict[str, Lead] = {}
    best: _Trial | None = None
    closest = 0.0
    exhaustive = effort == "every reading"

    def settled() -> bool:
        return bool(leads) and not exhaustive and targets[0].marked_again.isdisjoint(leads)

    ways = ((t, r) for t in targets for r in readings_of(picture, t.template, original, settled))
    for target, each in ways:
        for trial in _score(target, each, rule, original if each.informed else None, exhaustive):
            closest = min(closest, trial.bound)
            if (new := _leads(trial, picture, rule, leads)) or not leads:
                best = min(best or trial, trial, key=lambda each: _rank(each, rule))
            leads |= {lead.copy: lead for lead in new}
        if effort == "first copy" and settled():
            break

    finding = Finding(label, Verdict.NO_MATCH, alpha, log10_p=closest)
    finding = replace(finding, tested=(Tested(WHOLE, schemes_in(targets)),))
    finding = replace(finding, scores={"candidates": rule.candidates})
    if best and (leads or best.reading.found or best.message is not None):
        scores = {**finding.scores, **_scores(best, best.ranked[0][2])}
        finding = replace(finding, name=best.target.name, scheme=best.scheme, scores=scores)
        finding = replace(finding, message=best.message or None).doubted(
            "It carries our template, but too little of any one copy's mark to name a recipient."
            + ("" if original else " Try --original.")
        )
        ranked = sorted(leads.values(), key=lambda lead: lead.bound)
        return Examination(finding, copies, picture.size, best.reading, best.detection, ranked)
    if prod(picture.size) > reading.MOST_SEARCHED:
        reason = f"Only its middle was read: the limit is {reading.MOST_SEARCHED:,} pixels."
        return Examination(finding.doubted(f"{reason} Verify it in pieces."), copies, picture.size)
    return Examination(finding, copies, picture.size, outline=Outline.of(picture))


def message_by_key(key: Key, name: str, picture: Picture) -> Payload | None:
    """What an rdwt copy says of itself. It needs no ledger, and is no evidence."""
    for generation in range(1, _GENERATIONS + 1):
        own = drawing_key(key, name, generation)
        template = Template.draw(own)
        for each in readings_of(picture, template, None):
            if payload := detect(each, template, own).payload:
                return payload
    return None


def most_readings(size: Size, original: informed.Original | None) -> int:
    return reading.most_readings(size) + (informed.ALIGNMENTS if original else 0)


def readings_of(
    picture: Picture,
    template: Template,
    original: informed.Original | None,
    settled: Callable[[], bool] = lambda: False,
) -> Iterator[Reading]:
    """Once `settled`, only the regions are read, for any further copy."""
    if min(picture.size) < MIN_READ_SIDE:
        return
    if original and not settled():
        for each in informed.readings(picture, original, template):
            yield each
            if settled():
                break
    yield from reading.readings(picture, template, settled)


def _score(
    target: Target, each: Reading, rule: Rule, original: informed.Original | None, everyone: bool
) -> list[_Trial]:
    """Try the copy at either scheme's address. Unless it alone is there, try every copy."""
    trials = []
    for scheme in target.rosters:
        if scheme == "ring":
            address: str | None = decode_address(each.chips.address).hex()
            trial = _Trial(target, each, scheme, each.chips.test)
        else:
            found = detect(each, target.template, target.drawing_key)
            address = found.payload.copy_id if found.payload else None
            trial = _Trial(target, each, scheme, found.test, found)
        addressed = trial.against(address, rule, original) if address else trial
        if rule.accuses(addressed.bound) and not everyone:
            _, copy, bits = addressed.ranked[0]
            if nc(bits, trial.scores) >= _UNMIXED_NC and copy not in target.marked_again:
                return [addressed]
        trials.append(trial)
    scored = (trial.against(None, rule, original) for trial in trials)
    return [trial for trial in scored if trial.ranked]


def _rank(trial: _Trial, rule: Rule) -> tuple[float, bool, float]:
    """Least for the trial that accuses most strongly, else that shows our template best."""
    bound = trial.bound if rule.accuses(trial.bound) else 0
    return bound, trial.message is None, -trial.reading.chips.pilot


def _leads(trial: _Trial, picture: Picture, rule: Rule, known: dict[str, Lead]) -> list[Lead]:
    """Return one for each copy that this trial is the first to accuse."""
    accused = [
        (bound, copy, bits)
        for bound, copy, bits in trial.ranked
        if rule.accuses(bound) and copy not in known
    ]
    if not accused:
        return []
    payload = trial.detection.payload if trial.detection else None
    seen = Glimpse.of(trial.reading), Overview.of(picture, trial.reading), trial.reading.done
    return [
        Lead(copy, bound, _scores(trial, bits), message or None, *seen)
        for bound, copy, bits in accused
        for message in [payload.message if payload and payload.copy_id == copy else None]
    ]


def _scores(trial: _Trial, bits: Signs) -> dict[str, float]:
    scores = {"nc": nc(bits, trial.scores), "pilot": trial.reading.chips.pilot}
    if trial.detection:
        lmp = bits @ trial.scores / (np.linalg.norm(trial.scores) or 1)
        scores |= {"lmp": float(lmp), "gamma": trial.detection.gamma}
    return {name: round(value, 4) for name, value in scores.items()}
