"""Read a suspect image, and decide."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ownmark.keys import Key
from ownmark.media.brightness import Picture
from ownmark.registry.draws import drawing_key, unseal
from ownmark.registry.records import Draw, Issue, Original, Patterns
from ownmark.schemes import schemes_of
from ownmark.schemes.rdwt.payload import Payload
from ownmark.schemes.rdwt.reading import Detection, detect
from ownmark.schemes.ring import informed, likeness, reading, views
from ownmark.schemes.ring.reading import Reading
from ownmark.schemes.ring.search import Maps
from ownmark.schemes.ring.template import Signs, Template, decode_address, template_of
from ownmark.significance import DEFAULT_ALPHA, Rule, nc, score_bound
from ownmark.verifiers.findings import Finding, Match, Verdict
from ownmark.verifiers.rosters import Roster

if TYPE_CHECKING:
    from ownmark.registry.ledger import Ledger

READABLE_SIDE = 200
"""Below this, finding nothing says nothing."""

_LEAST_SIDE = 48
_GENERATIONS = 3  # that are tried without a ledger, which would say how many there are
_SCORED = 32  # of the ledger's copies, those that agree best
_UNMIXED_NC = 0.9
_EARLIER_ALPHA, _EARLIER_PILOT = 1e-4, 5


@dataclass(frozen=True)
class Target:
    """The template that all images of one name share, and the draws made with it."""

    name: str
    template: Template
    drawing_key: Key
    rosters: dict[str, Roster]  # by scheme
    copies: int  # of its name, in every generation


@dataclass(frozen=True)
class Lead:
    """Copies whose bits a suspect carries. Only the ledger can make a match of one."""

    bounds: dict[str, float]  # by copy, the closest first
    glimpse: likeness.Glimpse
    done: Maps


@dataclass(frozen=True)
class Examination:
    finding: Finding
    copies: int
    reading: Reading | None = None
    detection: Detection | None = None
    lead: Lead | None = None


@dataclass(frozen=True)
class _Trial:
    """One reading's scores under one scheme."""

    target: Target
    reading: Reading
    scheme: str
    scores: NDArray[np.float64]
    address: str | None
    detection: Detection | None = None
    ranked: Sequence[tuple[float, str, Signs]] = ()  # with corrected bounds, the closest first

    @property
    def bound(self) -> float:
        return self.ranked[0][0] if self.ranked else 0

    @property
    def message(self) -> str | None:
        return self.detection.payload.message if self.detection and self.detection.payload else None

    def against(self, address: str | None, rule: Rule) -> "_Trial":
        roster = self.target.rosters[self.scheme]
        rows = roster.at(address) if address else roster.closest(self.scores, _SCORED)
        if not len(rows):
            return self
        copies, bits = roster.copies(rows)
        order = np.argsort(-(bits @ self.scores), kind="stable")
        bounds = rule.corrected(score_bound(bits[order], self.scores)).tolist()
        return replace(
            self, ranked=[(p, copies[n], bits[n]) for p, n in zip(bounds, order, strict=True)]
        )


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
    state = key, name, scheme, [ledger.count(Draw, name=name, scheme=each) for each in schemes]
    if kept.get("targets", [None])[0] != state:
        targets = []
        for record, template in templates(key, ledger, name).items():
            rosters = {
                s: r for s in schemes if (r := Roster.load(key, ledger, record, template, s))
            }
            # Counted after the rosters are read, so that none holds a copy which is not counted.
            copies = sum(ledger.count(Draw, name=record.name, scheme=each) for each in schemes)
            own = drawing_key(key, record.name, record.generation)
            targets += [Target(record.name, template, own, rosters, copies)] * bool(rosters)
        kept["targets"] = state, targets
    return list(kept["targets"][1])


def examine(
    key: Key, ledger: "Ledger", targets: Sequence[Target], picture: Picture, label: str, **how: Any
) -> Examination:
    return confirmed(key, ledger, search(targets, picture, label, **how))


def search(
    targets: Sequence[Target],
    picture: Picture,
    label: str,
    *,
    alpha: float = DEFAULT_ALPHA,
    original: informed.Original | None = None,
    quickly: bool = False,
    schemes: int = 1,
) -> Examination:
    """All that needs no ledger. It names nobody: a lead is inconclusive until it is confirmed.

    `original` must be known to be unmarked: subtracting a copy would inject its bits. `schemes`
    counts the kinds of mark that this suspect is tested for, which share alpha.
    """
    most = {each.name: each.copies for each in sorted(targets, key=lambda each: each.copies)}
    copies = sum(most.values())
    # Every copy and alignment is counted before any is scored, even if an address picks one.
    alignments = reading.ALIGNMENTS + (informed.ALIGNMENTS if original else 0)
    rule = Rule(alpha, schemes * copies * alignments)
    trials: list[_Trial] = []
    ways = (
        (t, each) for t in targets for each in readings_of(picture, t.template, original, quickly)
    )
    for target, each in ways:
        trials.append(_score(target, each, rule))
        if rule.accuses(trials[-1].bound):
            break

    finding = Finding(label, Verdict.NO_MATCH, alpha, scores={"candidates": rule.candidates})
    trials, lead = [trial for trial in trials if trial.ranked], None
    best = min(trials, key=lambda trial: trial.bound, default=None)
    if best and rule.accuses(best.bound):
        bounds = {copy: bound for bound, copy, _ in best.ranked if rule.accuses(bound)}
        lead = Lead(bounds, likeness.Glimpse.of(best.reading), best.reading.done)
        finding = replace(_scored(finding, best), verdict=Verdict.INCONCLUSIVE)
    elif found := [trial for trial in trials if trial.reading.found or trial.message is not None]:
        bound = best.bound if best else 0
        best = max(found, key=lambda trial: (trial.message is not None, trial.reading.chips.pilot))
        finding = replace(_scored(finding, best), log10_p=bound).doubted(
            "It carries our template, but too little of any one copy's mark to name a recipient."
            + ("" if original else " Try --original.")
        )
    else:
        finding = replace(finding, log10_p=best.bound if best else 0)
        if min(picture.size) < _LEAST_SIDE or np.prod(picture.size) < READABLE_SIDE**2:
            finding = finding.doubted(
                f"At {picture.size[0]}x{picture.size[1]} it is too small to read. Finding no mark "
                f"means something from {READABLE_SIDE}x{READABLE_SIDE} up."
            )
        return Examination(finding, copies)
    return Examination(finding, copies, best.reading, best.detection, lead)


def confirmed(key: Key, ledger: "Ledger", examination: Examination) -> Examination:
    if not (lead := examination.lead):
        return examination
    return replace(examination, finding=_accuse(key, ledger, examination.finding, lead), lead=None)


def message_by_key(key: Key, name: str, picture: Picture) -> Payload | None:
    """What an rdwt copy says of itself. It needs no ledger, and is no evidence."""
    for generation in range(1, _GENERATIONS + 1):
        own = drawing_key(key, name, generation)
        template = Template.draw(own)
        for each in readings_of(picture, template, None):
            if payload := detect(each, template, own).payload:
                return payload
    return None


def earlier_mark(
    key: Key, ledger: "Ledger", picture: Picture, digest: str, *, quickly: bool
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


def readings_of(
    picture: Picture, template: Template, original: informed.Original | None, quickly: bool = False
) -> Iterator[Reading]:
    if min(picture.size) >= _LEAST_SIDE:
        yield from informed.readings(picture, original, template) if original else ()
        yield from reading.readings(picture, template, quickly)


def _score(target: Target, each: Reading, rule: Rule) -> _Trial:
    """The copy at either scheme's address if it reads cleanly, or else the closest of them all."""
    trials = []
    for scheme in target.rosters:
        if scheme == "ring":
            trial = _Trial(
                target, each, scheme, each.chips.test, decode_address(each.chips.address).hex()
            )
        else:
            found = detect(each, target.template, target.drawing_key)
            address = found.payload.copy_id if found.payload else None
            trial = _Trial(target, each, scheme, found.test, address, found)
        addressed = trial.against(trial.address, rule) if trial.address else trial
        if (
            rule.accuses(addressed.bound)
            and nc(addressed.ranked[0][2], trial.scores) >= _UNMIXED_NC
        ):
            return addressed
        trials.append(trial)
    everyone = (trial.against(None, rule) for trial in trials)
    return min(
        everyone,
        key=lambda trial: (not rule.accuses(trial.bound), trial.message is None, trial.bound),
    )


def _scored(finding: Finding, trial: _Trial) -> Finding:
    bits = trial.ranked[0][2]
    scores = {"nc": nc(bits, trial.scores), "pilot": trial.reading.chips.pilot}
    if trial.detection:
        lmp = bits @ trial.scores / (np.linalg.norm(trial.scores) or 1)
        scores |= {"lmp": float(lmp), "gamma": trial.detection.gamma}
    return replace(
        finding,
        name=trial.target.name,
        scheme=trial.scheme,
        log10_p=trial.bound,
        scores={**finding.scores, **{name: round(value, 4) for name, value in scores.items()}},
        message=trial.message or None,
    )


def _accuse(key: Key, ledger: "Ledger", finding: Finding, lead: Lead) -> Finding:
    matches, doubts, compared = [], [], []
    for copy, bound in lead.bounds.items():
        # The index only says where to look. The id and the recipient are those that were signed.
        issue = next((i for i in ledger.find(Issue, copy_id=copy) if i.copy_id == copy), None)
        if not issue:
            doubts.append(f"It reads as copy {copy} would, but that copy was never issued.")
            continue
        source = ledger.find(Original, name=issue.name, source=issue.source)[0]
        alike = likeness.Thumbnail(unseal(key, ledger, source)).likeness(lead.glimpse)
        if alike is not None and alike < likeness.ALIKE:
            doubts.append(
                f"It carries the mark of copy {copy}, but shows different content from "
                "the picture that was marked. Somebody may have moved the mark onto it."
            )
            continue
        matches.append(Match(issue.recipient, copy, bound, issue.origin))
        compared.append((source, alike))
    if not matches:
        return finding.doubted(doubts[0])

    source, alike = compared[0]
    scores = {**finding.scores, **reading.geometry(lead.done / source.step)}
    finding = replace(finding, verdict=Verdict.MATCH, matches=tuple(matches), scores=scores)
    if alike is None:
        return finding.noted(
            "It is too small or too plain to compare with the picture that was marked, so a mark "
            "moved onto it would not be noticed."
        )
    return replace(finding, scores={**scores, "likeness": round(alike, 3)})
