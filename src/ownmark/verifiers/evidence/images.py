"""Score a suspect picture against one copy, from a bundle alone."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from ownmark.errors import BundleError, DataError
from ownmark.media.files import sha256_of
from ownmark.media.parts import Part
from ownmark.schemes.rdwt.reading import detect
from ownmark.schemes.ring import informed, reading
from ownmark.schemes.ring.embedding import STEPS
from ownmark.schemes.ring.template import Template
from ownmark.significance import score_bound
from ownmark.verifiers.evidence.exhibit import Auditor, Exhibit, Score, opened_picture, pictures_in
from ownmark.verifiers.images.searching import readings_of


def rescore(exhibit: Exhibit, auditor: Auditor) -> Score:
    manifest, left_out = exhibit.manifest, _why_not_subtracted(exhibit, auditor)
    trusted = ("That it shows the picture that was marked. Compare them by eye.",)
    best = blank = Score(0, 1, left_out=left_out, trusted=trusted)
    with ExitStack() as stack:
        found = stack.enter_context(pictures_in(exhibit.suspect_file(auditor), auditor.password))
        original = None
        if manifest.original and not left_out:
            source = stack.enter_context(opened_picture(exhibit.bundle.path(manifest.original)))
            original, blank = informed.Original(source, manifest.step), _informed(blank, exhibit)
        for score in _scores(exhibit, found, original, blank):
            best = min(score, best, key=exhibit.corrected)
            # Every reading is counted, so the search may stop at any of them.
            if exhibit.is_settled(best, auditor):
                break
    return best


def _scores(
    exhibit: Exhibit, found: list[Part], original: informed.Original | None, blank: Score
) -> Iterator[Score]:
    """Yield one for each reading. The parts share alpha equally, whichever is read first."""
    template, ring = Template(exhibit.patterns), exhibit.papers.draw.scheme == "ring"
    bits, stated = template.test_bits(exhibit.key), exhibit.manifest.finding.get("matches", ())
    claimed = [each.get("part") for each in stated if each.get("copy") == exhibit.claim.copy_id]
    with_original = informed.ALIGNMENTS * len(STEPS) if original else 0
    for part in sorted(found, key=lambda each: each.name not in claimed):
        try:
            picture = part.picture()
        except DataError:
            continue
        readings = len(found) * (reading.most_readings(picture.size) + with_original)
        for each in readings_of(picture, template, original):
            scores = each.chips.test if ring else detect(each, template, None).test
            bound = float(score_bound(bits, scores))
            yield replace(blank, bound=bound, readings=readings, part=part.name)


def _why_not_subtracted(exhibit: Exhibit, auditor: Auditor) -> str | None:
    """Any original but the recorded source could put the copy's bits on an unmarked suspect."""
    if not (member := exhibit.manifest.original):
        return None
    if sha256_of(exhibit.bundle.path(member)) != exhibit.papers.draw.source:
        return f"{member} is not the recorded source, so it was not subtracted."
    if auditor.suspect is not None and auditor.roots is None:
        return f"{member} is subtracted from --suspect only if --roots checks its timestamp."
    return None


def _informed(score: Score, exhibit: Exhibit) -> Score:
    """Say what the original rests on. Every step that the manifest could name is counted."""
    if exhibit.manifest.step not in STEPS:
        raise BundleError(f"No picture is marked at a step of {exhibit.manifest.step}.")
    recorded = "The original was subtracted. It is the file that the copy's record names."
    undated = (
        "That the record named this original before the copy's key was drawn. Without a timestamp, "
        "the owner could have made both to fit. --suspect reads without the original."
    )
    return replace(
        score,
        checked=(recorded,),
        trusted=score.trusted if exhibit.papers.stamp else (*score.trusted, undated),
    )
