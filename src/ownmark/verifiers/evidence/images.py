"""Score a suspect picture against one copy, from a bundle alone."""

from contextlib import ExitStack
from dataclasses import replace
from math import log10

from ownmark.errors import BundleError
from ownmark.media.files import sha256_of
from ownmark.schemes.rdwt.reading import detect
from ownmark.schemes.ring import informed, reading
from ownmark.schemes.ring.embedding import STEPS
from ownmark.schemes.ring.template import Template
from ownmark.significance import score_bound
from ownmark.verifiers.evidence.exhibit import Auditor, Exhibit, Score, opened_picture
from ownmark.verifiers.images import readings_of


def rescore(exhibit: Exhibit, auditor: Auditor) -> Score:
    manifest, template = exhibit.manifest, Template(exhibit.patterns)
    bits, ring = template.test_bits(exhibit.key), exhibit.papers.draw.scheme == "ring"
    left_out = _why_not_subtracted(exhibit, auditor)
    trusted = ("That it shows the picture that was marked. Compare them by eye.",)
    score = Score(0, reading.ALIGNMENTS, left_out=left_out, trusted=trusted)
    with ExitStack() as stack:
        picture, original = stack.enter_context(opened_picture(exhibit.suspect_file(auditor))), None
        if manifest.original and not left_out:
            source = stack.enter_context(opened_picture(exhibit.bundle.path(manifest.original)))
            original, score = informed.Original(source, manifest.step), _informed(score, exhibit)
        for each in readings_of(picture, template, original):
            scores = each.chips.test if ring else detect(each, template, None).test
            score = replace(score, bound=min(score.bound, float(score_bound(bits, scores))))
            # Every reading is counted, so the search may stop at any of them.
            settled = auditor.suspect is not None or exhibit.bears_out_claim(score.bound)
            if settled and exhibit.corrected(score) <= log10(auditor.alpha):
                break
    return score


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
    """Count the readings with the original, at every step that the manifest could have named."""
    if exhibit.manifest.step not in STEPS:
        raise BundleError(f"No picture is marked at a step of {exhibit.manifest.step}.")
    recorded = "The original was subtracted. It is the file that the copy's record names."
    undated = (
        "That the record named this original before the copy's key was drawn. Without a timestamp, "
        "the owner could have made both to fit. --suspect reads without the original."
    )
    return replace(
        score,
        readings=score.readings + informed.ALIGNMENTS * len(STEPS),
        checked=(recorded,),
        trusted=score.trusted if exhibit.papers.stamp else (*score.trusted, undated),
    )
