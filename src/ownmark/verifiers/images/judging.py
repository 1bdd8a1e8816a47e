"""Turn the search of a picture into a finding, by the ledger's records."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod, sqrt
from typing import TYPE_CHECKING, Any

from ownmark.keys import Key
from ownmark.media.brightness import Picture
from ownmark.media.parts import MIN_READ_SIDE
from ownmark.registry.draws import unseal
from ownmark.registry.records import Issue, Original
from ownmark.schemes.ring import likeness, reading
from ownmark.schemes.ring.extent import Extent
from ownmark.schemes.ring.resemblance import READABLE_SCALE
from ownmark.verifiers.findings import Finding, Match, Verdict
from ownmark.verifiers.images.searching import Examination, Lead, search
from ownmark.verifiers.images.targets import Target
from ownmark.verifiers.source_index import SourceIndex

if TYPE_CHECKING:
    from ownmark.registry.ledger import Ledger

READABLE_SIDE = 200
"""Below this, finding nothing says nothing."""

THUMBNAIL_SIDE = 280
"""Below this, a picture is cleared only if every source's copy would be named at its size."""

_CORNERS = 4
_UNCOMPARED = (
    "It is too small or too plain to compare with the picture that was marked, so a mark "
    "moved onto it would not be noticed."
)


def examine(
    key: Key, ledger: "Ledger", targets: Sequence[Target], picture: Picture, label: str, **how: Any
) -> Examination:
    examination = search(targets, picture, label, **how)
    return replace(examination, finding=judge(SourceIndex(key, ledger, {}), examination))


def judge(sources: SourceIndex, examination: Examination, embedded: bool = False) -> Finding:
    """`embedded` is for a picture inside other content, such as a logo in a PDF."""
    finding = examination.finding
    if examination.leads:
        finding = _accuse(sources.key, sources.ledger, finding, examination.leads)
    elif doubt := _too_small(sources, examination, embedded):
        finding = finding.doubted(doubt)
    return replace(finding, tested=(replace(finding.tested[0], doubt=finding.reason),))


def _too_small(sources: SourceIndex, examination: Examination, embedded: bool) -> str | None:
    """Return why a true copy of this size might not have been named, if it might not."""
    if not (outline := examination.outline):
        return None
    size = examination.size
    least = round(min(max(READABLE_SCALE * sources.largest, READABLE_SIDE), THUMBNAIL_SIDE))
    if min(size) < MIN_READ_SIDE or (sqrt(prod(size)) < least and not embedded):
        return (
            f"At {size[0]}x{size[1]} it is too small to read. Finding no mark means something "
            f"from {least}x{least} up."
        )
    if sources.shown_too_small(outline):
        return "It seems to show a picture that was marked, too small to read. Try --original."
    return None


def _accuse(key: Key, ledger: "Ledger", finding: Finding, leads: Sequence[Lead]) -> Finding:
    outcomes = [_match(key, ledger, lead) for lead in leads]
    if not (matches := tuple(each for each in outcomes if isinstance(each, Match))):
        return finding.doubted(str(outcomes[0]))
    first = matches[0]
    return replace(
        finding,
        verdict=Verdict.MATCH,
        reason=None,
        name=first.name,
        scheme=first.scheme,
        log10_p=first.log10_p,
        matches=matches,
        scores={"candidates": finding.scores["candidates"], **first.scores},
        message=first.message,
        notes=() if all("likeness" in each.scores for each in matches) else (_UNCOMPARED,),
    )


def _match(key: Key, ledger: "Ledger", lead: Lead) -> Match | str:
    """Return the match, or why the lead is none."""
    # The index only says where to look. The id and the recipient are those that were signed.
    issues = (each for each in ledger.find(Issue, copy_id=lead.copy) if each.copy_id == lead.copy)
    if not (issue := next(issues, None)):
        return f"It reads as copy {lead.copy} would, but that copy was never issued."
    source = ledger.find(Original, name=issue.name, source=issue.source)[0]
    thumbnail = likeness.Thumbnail(unseal(key, ledger, source))
    scores = lead.scores | reading.geometry(lead.done / source.step)
    match = Match.of(issue, lead.bound, scores=scores, message=lead.message)
    alike, extent = _compared(thumbnail, lead)
    if alike is None:
        return match
    if alike < likeness.ALIKE:
        return (
            f"It carries the mark of copy {lead.copy}, but shows different content from "
            "the picture that was marked. Somebody may have moved the mark onto it."
        )
    match = replace(match, scores=scores | {"likeness": round(alike, 3)})
    return replace(match, region=extent.region, share=extent.share) if extent else match


def _compared(thumbnail: likeness.Thumbnail, lead: Lead) -> tuple[float | None, Extent | None]:
    """Return how alike the two are where the mark was read or, if that is plain, all round it."""
    alike, extent = thumbnail.likeness(lead.glimpse), None
    if overview := lead.overview:
        corners = [alike.corner] if alike else thumbnail.corners(lead.glimpse)[:_CORNERS]
        extents = filter(None, (overview.extent(thumbnail, each) for each in corners))
        extent = max(extents, key=lambda each: each.agreeing, default=None)
    either = alike or extent
    return either.agreeing if either else None, extent
