"""Decide whose copies the pages of a suspect hold."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import log10

import numpy as np
from numpy.typing import NDArray

from ownmark.errors import LedgerError
from ownmark.media.brightness import Plane
from ownmark.registry.records import Draw, Issue
from ownmark.schemes.font import blind, informed, record
from ownmark.schemes.font.bits import LINE, PAGE_SHIFT, Code
from ownmark.schemes.font.coverage import Coverage
from ownmark.schemes.font.informed import Reading, Scores
from ownmark.schemes.font.preparing import MIN_GLYPHS
from ownmark.schemes.font.text_blocks import text_blocks
from ownmark.schemes.font.weights import shipped
from ownmark.significance import Rule, nc, score_bound
from ownmark.verifiers.findings import Finding, Match, Tested, Verdict
from ownmark.verifiers.page_doubts import ILLEGIBLE, page_doubts
from ownmark.verifiers.page_reading import Seen as Seen
from ownmark.verifiers.page_reading import look as look
from ownmark.verifiers.page_reading import trials as trials
from ownmark.verifiers.pages import Pages
from ownmark.verifiers.shelf import Shelf

_BLIND_GLYPHS = 2000
_SCORED = 32  # of a document's copies, those that agree best
_HOLDS = -3  # Once a copy is named, this corrected bound shows that a page holds it.


@dataclass(frozen=True)
class Hit:
    """How well one reading, or several together, agree with one copy."""

    bound: float  # corrected
    draw: Draw
    document: int
    page: int
    signs: NDArray[np.int8]
    scores: Scores
    readings: Sequence[Reading] = ()  # that the bound rests on
    pictures: Sequence[int] = ()  # of the suspect
    held: Sequence[Reading] = ()  # of a match: those that hold the copy, the strongest first
    share: float | None = None


@dataclass(frozen=True)
class Examination:
    finding: Finding
    copies: int
    hits: list[Hit] = field(default_factory=list)  # one for each match
    readings: Sequence[Reading] = ()  # what was found, whether or not it matched


def examine(shelf: Shelf, suspect: Pages, alpha: float) -> Examination:
    return judge(shelf, look(shelf.library, suspect), alpha)


def judge(shelf: Shelf, seen: Seen, alpha: float, schemes: int = 1) -> Examination:
    """`schemes` counts the tests that are made of this suspect, which share alpha."""
    tried = trials(seen.pages)
    # Every copy of every document is counted, though the page was found without their bits.
    rule = Rule(alpha, schemes * shelf.copies * max(map(len, tried.values()), default=1))
    hits = [hit for each in tried.values() for one in each for hit in _closest(shelf, one, rule)]
    named = _with_shares(seen, [_located(shelf, each) for each in _by_named_copy(hits, rule)])
    doubts = dict.fromkeys(seen.pictures) | page_doubts(seen, rule)
    examination = _decide(shelf, seen.suspect, rule, hits, named, doubts)
    finding, found = examination.finding, [places[0] for places in seen.pages]
    if found and not finding.matches:
        scores = {**finding.scores, "page": found[0].page + 1}
        finding = replace(finding, name=shelf.records[found[0].document].name, scores=scores)
        if finding.verdict is Verdict.NO_MATCH:
            finding = finding.noted("Its glyphs are the source's, not those of any copy.")
    return replace(examination, finding=finding, readings=found)


def examine_blindly(shelf: Shelf, suspect: Pages, alpha: float, schemes: int = 1) -> Examination:
    """No sealed document takes part in the bound, so a picture may be any page of any of them."""
    lengths = [shelf.pages(document) for document in range(len(shelf.records))]
    places = sum(len(shelf.draws(document)) * count for document, count in enumerate(lengths))
    ways = len(blind.LINE_SHIFTS) * blind.TURNS * suspect.count
    rule = Rule(alpha, max(schemes * places * ways, 1))
    hits: list[Hit] = []
    doubts: dict[int, str | None] = {}
    for number, picture in suspect.pictures:
        pages = [page for page in blind.cut(picture) if len(page.slots) >= MIN_GLYPHS]
        own = [hit for page in pages for hit in _blind_hits(shelf, page, lengths, rule)]
        seen = _look_if_unsealed(shelf, picture)
        for hit in _worth_keeping(own, rule):
            share = _share(seen, hit.document, {0}) if seen else None
            hits.append(replace(hit, pictures=[number], share=share))
        doubts[number] = _blind_doubt(picture, pages, seen)
        if suspect.intact and any(rule.accuses(hit.bound) for hit in own):
            break
    if not hits:
        few = f"The blind reader needs a whole page, and found fewer than {MIN_GLYPHS} characters."
        doubts = dict.fromkeys(doubts, few)
    named = []
    for each in _by_named_copy(hits, rule):
        shares = [hit.share for hit in each if hit.share is not None]
        share = round(float(np.mean(shares)), 2) if shares else None
        named.append(replace(each[0], pictures=[hit.pictures[0] for hit in each], share=share))
    examination = _decide(shelf, suspect, rule, hits, named, doubts)
    finding = examination.finding
    if finding.verdict is Verdict.NO_MATCH:
        finding = finding.noted("The blind reader needs a whole, flat page. Try without --blind.")
    elif any(match.share is None for match in finding.matches):
        finding = finding.noted("Its words could not be compared with the sealed document's.")
    return replace(examination, finding=finding)


def _closest(shelf: Shelf, readings: list[Reading], rule: Rule) -> list[Hit]:
    (slots, scores), first = informed.summed(readings), readings[0]
    code, draws = Code(slots), shelf.draws(first.document)
    signs = np.array([code.signs(key, draw.patterns) for draw, key in draws])
    rows = np.argsort(-np.einsum("cb,b->c", signs, scores))[:_SCORED]
    bounds = rule.corrected(score_bound(signs[rows], scores)).tolist()
    pictures = [each.picture for each in readings]
    return _worth_keeping(
        [
            Hit(bound, draws[row][0], first.document, first.page, own, scores, readings, pictures)
            for bound, row, own in zip(bounds, rows, map(np.copy, signs[rows]), strict=True)
        ],
        rule,
    )


def _worth_keeping(hits: list[Hit], rule: Rule) -> list[Hit]:
    hits = sorted(hits, key=lambda hit: hit.bound)
    return hits[:1] + [hit for hit in hits[1:] if _holds(hit, rule)]


def _holds(hit: Hit, rule: Rule) -> bool:
    return hit.bound <= max(_HOLDS, log10(rule.alpha))


def _by_named_copy(hits: list[Hit], rule: Rule) -> list[list[Hit]]:
    """Return the hits of each copy that is named, the strongest first."""
    copies: dict[str, list[Hit]] = defaultdict(list)
    for hit in sorted(hits, key=lambda hit: hit.bound):
        if _holds(hit, rule):
            copies[hit.draw.copy_id].append(hit)
    return [each for each in copies.values() if rule.accuses(each[0].bound)]


def _located(shelf: Shelf, hits: list[Hit]) -> Hit:
    """Return a copy's strongest hit, with the pages that hold the copy and their scores alone."""
    best = hits[0]
    held = [hit.readings[0] for hit in hits if len(hit.readings) == 1] or list(best.readings)
    slots, scores = informed.summed(held)
    signs = Code(slots).signs(best.draw.key(shelf.key), best.draw.patterns)
    pictures = {each.picture for each in held}
    located = replace(best, page=held[0].page, held=held, pictures=sorted(pictures))
    return replace(located, signs=signs, scores=scores)


def _with_shares(seen: Seen, named: list[Hit]) -> list[Hit]:
    """A page that holds only another reader's copy is no part of this copy's share."""
    holders: dict[int, set[str]] = defaultdict(set)
    for hit in named:
        for reading in hit.held:
            holders[id(reading)].add(hit.draw.copy_id)
    copies = [
        set().union(*(holders[id(each)] for each in places if _lies_on(each, places[0])))
        for places in seen.pages
    ]
    shared = []
    for hit in named:
        pages = zip(seen.pages, copies, strict=True)
        own = replace(seen, pages=[page for page, of in pages if not of or hit.draw.copy_id in of])
        shared.append(replace(hit, share=_share(own, hit.document, set(hit.pictures))))
    return shared


def _lies_on(reading: Reading, other: Reading) -> bool:
    """The same text may stand twice in a picture, and a page is then read at both places."""
    middle, origins = np.median(reading.matrices[:, 2], 0), other.matrices[:, 2]
    em = np.median(record.ems_of(other.matrices))
    return bool(((middle > origins.min(0) - em) & (middle < origins.max(0) + em)).all())


def _share(seen: Seen, document: int, pictures: set[int]) -> float:
    """Return how much of the text in these pictures is the document's own."""
    own = sum(
        max((each.characters for each in places if each.document == document), default=0)
        for places in seen.pages
        if places[0].picture in pictures
    )
    return round(min(own / max(sum(seen.pictures[n].characters for n in pictures), 1), 1), 2)


def _look_if_unsealed(shelf: Shelf, picture: Plane) -> Seen | None:
    """Only the sealed documents can tell that a mark was moved onto other words, or was missed."""
    with suppress(LedgerError):
        return look(shelf.library, Pages("", [(0, picture)], 1))
    return None


def _blind_doubt(picture: Plane, pages: list[blind.Page], seen: Seen | None) -> str | None:
    fault = pages[0].fault if pages else None
    if seen and any(each.twinned for places in seen.pages for each in places):
        fault = fault or "it shows twin fonts that were not read"
    if fault:
        return f"The blind reader needs a whole, flat page, and {fault}. Try without --blind."
    if seen:
        return ILLEGIBLE if seen.pictures[0].illegible else None
    return None if all(each.legible for each in text_blocks(picture, Coverage())) else ILLEGIBLE


def _blind_hits(shelf: Shelf, page: blind.Page, lengths: list[int], rule: Rule) -> Iterator[Hit]:
    rows = np.argsort(page.slots % LINE, kind="stable")[:_BLIND_GLYPHS]
    decoder, seen = shelf.decoder()
    usual = page.scores(shipped("decoder"))[rows]
    tuned = page.scores(decoder)[rows] if seen else usual
    shifted = page.slots[rows] + LINE * np.array(blind.LINE_SHIFTS)[:, None]
    for document, count in enumerate(lengths):
        code = Code((np.arange(count)[:, None, None] << PAGE_SHIFT | shifted.clip(0)).ravel())
        best = []
        for draw, key in shelf.draws(document):
            # A decoder that was tuned on a copy has seen its bits, and may not judge it.
            scores = (usual if draw.copy_id in seen else tuned).astype(np.float32) * (shifted >= 0)
            signs = code.signs(key, draw.patterns).reshape(count, *shifted.shape)
            totals = np.einsum("psb,sb->ps", signs, scores)
            number, shift = np.unravel_index(totals.argmax(), totals.shape)
            hit = Hit(0, draw, document, int(number), signs[number, shift].copy(), scores[shift])
            best.append((float(totals.max() / (np.linalg.norm(hit.scores) or 1)), hit))
        best.sort(key=lambda each: -each[0])
        for _, hit in best[:_SCORED]:
            bound = float(rule.corrected(score_bound(hit.signs, hit.scores)))
            yield replace(hit, bound=bound)
            if not rule.accuses(bound):
                break


def _decide(
    shelf: Shelf,
    suspect: Pages,
    rule: Rule,
    hits: list[Hit],
    named: list[Hit],
    doubts: Mapping[int, str | None],
) -> Examination:
    """`doubts` has an entry for each picture that was read."""
    doubts, issued = dict(doubts), []
    for hit in named:
        if issues := shelf.ledger.find(Issue, copy_id=hit.draw.copy_id):
            issued.append((hit, issues[0]))
        else:
            never = f"It reads as copy {hit.draw.copy_id} would, but that copy was never issued."
            doubts |= dict.fromkeys(hit.pictures, never)
    doubts |= {number: None for hit, _ in issued for number in hit.pictures}
    whole_file = suspect.intact and len(issued) > 0
    tested = tuple(_tested(suspect, n, doubts, whole_file) for n in range(suspect.count))
    finding = Finding(suspect.label, Verdict.NO_MATCH, rule.alpha, tested=tested)
    scores: dict[str, float] = {"candidates": rule.candidates}
    if hits:
        best = issued[0][0] if issued else min(hits, key=lambda hit: hit.bound)
        scores |= _scores(best)
        finding = replace(finding, scheme="font", log10_p=best.bound)
    if issued:
        matches = tuple(_match(suspect, hit, issue) for hit, issue in issued)
        if whole_file:
            matches = (replace(matches[0], part=suspect.part(*range(suspect.count))), *matches[1:])
        finding = replace(finding, verdict=Verdict.MATCH, name=matches[0].name, matches=matches)
        scores |= matches[0].scores
    elif reason := next((each.doubt for each in tested if each.doubt), None):
        part = suspect.part(*(n for n, each in enumerate(tested) if each.doubt == reason))
        lead = f"{part.capitalize()} cannot be cleared. " if suspect.count > 1 else ""
        finding = finding.doubted(lead + reason)
    return Examination(replace(finding, scores=scores), shelf.copies, [hit for hit, _ in issued])


def _tested(
    suspect: Pages, number: int, doubts: Mapping[int, str | None], whole_file: bool
) -> Tested:
    part, fault = suspect.part(number), suspect.faults.get(number)
    if number in doubts:
        return Tested(part, ("font",), doubt=doubts[number] or fault)
    if whole_file:
        return Tested(part, skipped="The file is an issued copy, byte for byte.")
    return Tested(part, doubt=fault or "It was not read.")


def _scores(hit: Hit) -> dict[str, float]:
    return {"glyphs": int(np.count_nonzero(hit.scores)), "nc": round(nc(hit.signs, hit.scores), 4)}


def _match(suspect: Pages, hit: Hit, issue: Issue) -> Match:
    region = None
    if hit.held and not suspect.unit:
        matrices = np.concatenate([each.matrices for each in hit.held])
        em, origins = np.median(record.ems_of(matrices)), matrices[:, 2]
        box = np.array([origins.min(0) - em, origins.max(0) + em]).clip(0, hit.held[0].size)
        region = tuple(np.rint(box * suspect.reduction).astype(int).ravel().tolist())
    part = suspect.part(*hit.pictures)
    scores = {"page": hit.page + 1, **_scores(hit)}
    return Match.of(issue, hit.bound, part=part, region=region, share=hit.share, scores=scores)
