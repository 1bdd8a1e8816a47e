"""Read pictures of a document, and decide."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import log2

import numpy as np
from numpy.typing import NDArray

from ownmark.registry.records import Draw, Issue
from ownmark.schemes.font import blind, informed
from ownmark.schemes.font.bits import LINE, PAGE_SHIFT, Code, Slots
from ownmark.schemes.font.informed import Reading, Scores
from ownmark.schemes.font.preparing import MIN_GLYPHS
from ownmark.schemes.font.search import Library
from ownmark.schemes.font.weights import shipped
from ownmark.significance import Rule, nc, score_bound
from ownmark.verifiers.findings import Finding, Match, Tested, Verdict
from ownmark.verifiers.pages import Pages
from ownmark.verifiers.shelf import Shelf

READABLE_AREA = 100**2
"""In fewer pixels, finding no page says nothing."""

_ENOUGH_GLYPHS, _ENOUGH_OF_ONE = 20_000, 500  # to name ten copies that were mixed, or one
_BLIND_GLYPHS, _BLIND_PAGES = 2000, 4
_SCORED = 32  # of a document's copies, those that agree best
_ROOM = 1.25  # a reading clears a suspect only if it is worth this many accusations


@dataclass(frozen=True)
class Hit:
    bound: float  # corrected
    draw: Draw
    document: int
    page: int
    signs: NDArray[np.int8]
    scores: Scores
    readings: Sequence[Reading] = ()


@dataclass(frozen=True)
class Examination:
    finding: Finding
    copies: int
    hits: list[Hit] = field(default_factory=list)  # of the matches
    readings: Sequence[Reading] = ()  # what was found, whether or not it matched


@dataclass(frozen=True)
class Seen:
    """What a suspect shows of the ledger's documents. No copy's bits went into it."""

    suspect: Pages  # without its pictures
    pages: list[list[Reading]]
    areas: list[int]


def look(library: Library, suspect: Pages) -> Seen:
    return Seen(replace(suspect, pictures=()), *read(library, suspect))


def read(library: Library, suspect: Pages) -> tuple[list[list[Reading]], list[int]]:
    """Each page's readings; and the area of each picture that was looked at."""
    pages: list[list[Reading]] = []
    areas: list[int] = []
    enough = _ENOUGH_OF_ONE if suspect.intact else _ENOUGH_GLYPHS
    for number, picture in suspect.pictures:
        for places in informed.read(library, picture, None if len(areas) < suspect.thorough else 2):
            pages.append([replace(each, picture=number) for each in places])
        areas.append(picture.size)
        if sum(len(page[0].slots) for page in pages) >= enough:
            break
    return pages, areas


def examine(shelf: Shelf, suspect: Pages, alpha: float) -> Examination:
    return judge(shelf, look(shelf.library, suspect), alpha)


def judge(shelf: Shelf, seen: Seen, alpha: float, schemes: int = 1) -> Examination:
    """`schemes` counts the kinds of mark that this suspect is tested for, which share alpha."""
    suspect, pages, areas = seen.suspect, seen.pages, seen.areas
    tried = trials(pages)
    # Every copy of every document is counted, though the page was found without their bits.
    rule = Rule(alpha, schemes * shelf.copies * max(map(len, tried.values()), default=1))
    hits = [
        replace(hit, page=readings[0].page, readings=readings)
        for document, each in tried.items()
        for readings in each
        for hit in _closest(shelf, document, *informed.summed(readings), rule)
    ]
    examination = _decide(shelf, suspect, len(areas), rule, hits)
    finding, found = examination.finding, [page[0] for page in pages]
    if finding.verdict is Verdict.NO_MATCH and (doubt := _doubt(found, rule, max(areas))):
        finding = finding.doubted(doubt)
    if found and not finding.matches:
        scores = {**finding.scores, "page": found[0].page + 1}
        finding = replace(finding, name=shelf.records[found[0].document].name, scores=scores)
        if finding.verdict is Verdict.NO_MATCH:
            finding = finding.noted("Its glyphs are the source's, not those of any copy.")
    return replace(examination, finding=finding, readings=found)


def examine_blindly(shelf: Shelf, suspect: Pages, alpha: float) -> Examination:
    """No sealed document is opened, so the picture may be any page of any of them."""
    pages: list[blind.Page] = []
    seen = 0
    for _, picture in suspect.pictures:
        pages += [page for page in blind.cut(picture) if len(page.slots) >= MIN_GLYPHS]
        seen += 1
        if len(pages) >= _BLIND_PAGES:
            break
    lengths = [shelf.pages(document) for document in range(len(shelf.records))]
    places = sum(len(shelf.draws(document)) * count for document, count in enumerate(lengths))
    rule = Rule(alpha, max(places * len(blind.LINE_SHIFTS) * len(pages), 1))
    hits = [hit for page in pages for hit in _blind_hits(shelf, page, lengths, rule)]
    examination = _decide(shelf, suspect, seen, rule, hits)
    finding = examination.finding
    if not pages:
        finding = finding.doubted(
            f"The blind reader needs a whole page, and found fewer than {MIN_GLYPHS} characters."
        )
    elif finding.verdict is Verdict.NO_MATCH and seen < suspect.count:
        finding = finding.doubted(f"The {seen} pages that were read blind show no mark.")
    elif finding.verdict is Verdict.NO_MATCH:
        finding = finding.noted("The blind reader needs a whole, flat page. Try without --blind.")
    return replace(examination, finding=finding)


def trials(pages: list[list[Reading]]) -> dict[int, list[list[Reading]]]:
    """By document: each place that a page may be, and then all the pages together."""
    tried: dict[int, list[list[Reading]]] = defaultdict(list)
    together: dict[int, list[Reading]] = defaultdict(list)
    for places in pages:
        for reading in places:
            tried[reading.document].append([reading])
        for document, first in {each.document: each for each in reversed(places)}.items():
            together[document].append(first)
    for document, readings in together.items():
        tried[document] += [readings] * (len(readings) > 1)
    return tried


def _closest(shelf: Shelf, document: int, slots: Slots, scores: Scores, rule: Rule) -> list[Hit]:
    code, draws = Code(slots), shelf.draws(document)
    signs = np.array([code.signs(key, draw.patterns) for draw, key in draws])
    rows = np.argsort(-np.einsum("cb,b->c", signs, scores))[:_SCORED]
    bounds = rule.corrected(score_bound(signs[rows], scores)).tolist()
    return [
        Hit(bound, draws[row][0], document, 0, signs[row], scores)
        for bound, row in zip(bounds, rows, strict=True)
    ]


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


def _decide(shelf: Shelf, suspect: Pages, seen: int, rule: Rule, hits: list[Hit]) -> Examination:
    finding = Finding(suspect.label, Verdict.NO_MATCH, rule.alpha)
    tested = tuple(Tested(suspect.part(number), ("font",)) for number in range(suspect.count))
    finding = replace(finding, scores={"candidates": rule.candidates}, tested=tested)
    if not hits:
        return Examination(finding, shelf.copies)
    hits = sorted(hits, key=lambda hit: hit.bound)
    best = hits[0]
    scores = {
        "glyphs": int(np.count_nonzero(best.scores)),
        "nc": round(nc(best.signs, best.scores), 4),
    }
    finding = replace(
        finding, scheme="font", log10_p=best.bound, scores={**finding.scores, **scores}
    )
    named: dict[str, tuple[Hit, list[Issue]]] = {}
    for hit in hits:
        if rule.accuses(hit.bound) and hit.draw.copy_id not in named:
            named[hit.draw.copy_id] = hit, shelf.ledger.find(Issue, copy_id=hit.draw.copy_id)
    issued = [(hit, issues[0]) for hit, issues in named.values() if issues]
    if named and not issued:
        reason = f"It reads as copy {best.draw.copy_id} would, but that copy was never issued."
        return Examination(finding.doubted(reason), shelf.copies)
    if not issued:
        return Examination(finding, shelf.copies)
    best = issued[0][0]
    finding = replace(
        finding,
        verdict=Verdict.MATCH,
        name=best.draw.name,
        matches=tuple(Match(i.recipient, i.copy_id, hit.bound, i.origin) for hit, i in issued),
        scores={**finding.scores, "page": best.page + 1},
    )
    if seen < suspect.count and not suspect.intact:
        finding = finding.noted(
            f"{seen} of its {suspect.count} pages were read. The others may be from other copies."
        )
    return Examination(finding, shelf.copies, [hit for hit, _ in issued])


def _doubt(found: Sequence[Reading], rule: Rule, area: int) -> str | None:
    """Why finding nobody would say nothing."""
    if not found:
        small = "It is too small to read. A page is found from about 100x100 pixels of text."
        return small if area < READABLE_AREA else None
    glyphs, worth = sum(len(each.slots) for each in found), sum(r.worth.sum() for r in found)
    if worth < _ROOM * log2(rule.candidates / rule.alpha):
        return f"Its {glyphs} marked glyphs are too few or too unclear to name a recipient."
    if any(each.twinned for each in found):
        return "It shows twin fonts, but too little of any one copy's mark to name a recipient."
    return None
