"""Score a suspect against one copy, from a bundle alone. The recorded score is only a claim."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import log10
from pathlib import Path
from typing import Any

import numpy as np

from ownmark.errors import BundleError, QueryError, UsageError
from ownmark.keys import Key
from ownmark.media import forms, pictures
from ownmark.media.brightness import Grey, Picture
from ownmark.schemes import SCHEMES
from ownmark.significance import Rule, score_bound
from ownmark.verifiers import suspects
from ownmark.verifiers.evidence.bundle import Claim, Manifest, Opened, Papers
from ownmark.verifiers.findings import Verdict


@dataclass(frozen=True)
class Exhibit:
    bundle: Opened
    manifest: Manifest
    claim: Claim
    papers: Papers
    key: Key  # the copy's
    patterns: bytes


@dataclass(frozen=True)
class Own:
    """What the auditor brings."""

    suspect: Any = None
    trust: bool = False
    password: str | None = None
    data: Any = None  # the owner's images, for a model that was distilled


def rescore(exhibit: Exhibit, own: Own) -> float:
    """The bound, corrected for the owner's count of candidates or for ours, whichever is more."""
    kind = SCHEMES[exhibit.papers.draw.scheme].kind
    bound, tried = {"model": _model, "image": _image, "document": _document}[kind](exhibit, own)
    return min(bound + log10(max(exhibit.manifest.candidates, tried)), 0)


def _model(exhibit: Exhibit, own: Own) -> tuple[float, int]:
    from ownmark.schemes.trigger.layers import Layers
    from ownmark.schemes.trigger.patterns import PatternSet
    from ownmark.verifiers.models import examining, questioning, trials
    from ownmark.verifiers.models.targets import Target

    def part(digest: str) -> bytes | None:
        if (member := f"patterns/{digest}") not in exhibit.manifest.members:
            return None
        if (
            hashlib.sha256(content := exhibit.bundle.path(member).read_bytes()).hexdigest()
            != digest
        ):
            raise BundleError(f"{member} is not what its name says.")
        return content

    layers, papers = Layers(PatternSet.from_bytes(exhibit.patterns), part), exhibit.papers
    target = Target(layers, [papers.draw], [exhibit.key], [papers.issue])
    if own.suspect is None:
        transcript = exhibit.bundle.path(exhibit.claim.member("transcript.json")).read_bytes()
        return trials.replay(transcript, target), trials.PAIRINGS
    if layers.scores and own.data is None:
        raise UsageError("This match rests on scores for the owner's images. Give them as --data.")
    asked = questioning.Questions(
        audited=True,
        early_stop=False,
        reserve=bool(layers.reserve),
        images=questioning.images_from(own.data),
    )
    loading = suspects.Loading(own.trust, sandbox=True)
    with suspects.opened(own.suspect, None, None, loading) as suspect:
        finding = examining.examine(suspect.classifier, [target], asked).finding
    if finding.verdict is Verdict.INCONCLUSIVE:
        raise QueryError(f"{finding.suspect} could not be tested. {finding.reason}")
    tried = int(finding.scores.get("candidates", 1))
    return finding.log10_p - log10(tried), tried


def _image(exhibit: Exhibit, own: Own) -> tuple[float, int]:
    from ownmark.schemes.rdwt.reading import detect
    from ownmark.schemes.ring import informed, reading
    from ownmark.schemes.ring.template import Template
    from ownmark.verifiers.images import readings_of

    manifest, template = exhibit.manifest, Template(exhibit.patterns)
    bits, best = template.test_bits(exhibit.key), 0.0
    tried = reading.ALIGNMENTS + informed.ALIGNMENTS * bool(manifest.original)
    rule = Rule(manifest.alpha, max(manifest.candidates, tried))
    with ExitStack() as stack:
        picture, original = stack.enter_context(_picture(_suspect(exhibit, own))), None
        if manifest.original and own.suspect is None:
            source = stack.enter_context(_picture(exhibit.bundle.path(manifest.original)))
            original = informed.Original(source, manifest.step)
        for each in readings_of(picture, template, original):
            ring = exhibit.papers.draw.scheme == "ring"
            bound = score_bound(
                bits, each.chips.test if ring else detect(each, template, None).test
            )
            best = min(best, float(bound))
            if rule.accuses(float(rule.corrected(bound))):
                break
    return best, tried


def _document(exhibit: Exhibit, own: Own) -> tuple[float, int]:
    from ownmark.media.pdf import opening
    from ownmark.schemes.font import informed, record
    from ownmark.schemes.font.bits import Code
    from ownmark.schemes.font.search import Library
    from ownmark.verifiers import documents, pages

    member = exhibit.claim.member("pages")
    extract = exhibit.bundle.path(member).read_bytes()
    index, layout = record.unpacked(record.Index, extract), record.unpacked(record.Layout, extract)
    if not record.well_formed(index, layout):
        raise BundleError(f"{member} is not a set of pages.")
    recorded = record.unpacked(record.Manifest, exhibit.patterns).pages
    for page in np.flatnonzero(np.diff(index.pages)).tolist():
        if record.page_digest(index, layout, page) != recorded[page]:
            raise BundleError(f"Page {page + 1} in {member} is not the page that was recorded.")

    path, library = _suspect(exhibit, own), Library([index], lambda _: layout)
    with ExitStack() as stack:
        if forms.is_document(path):
            content = opening.content_of(path, path.name)
            intact = hashlib.sha256(content).hexdigest() == exhibit.papers.issue.sha256
            suspect = stack.enter_context(pages.of_pdf(content, path.name, own.password, intact))
        else:
            suspect = pages.of_picture(stack.enter_context(_picture(path)), path.name)
        trials = documents.trials(documents.read(library, suspect)[0])[0]
    digest, bounds = hashlib.sha256(exhibit.patterns).hexdigest(), [0.0]
    for slots, scores in map(informed.summed, trials):
        bounds.append(float(score_bound(Code(slots).signs(exhibit.key, digest), scores)))
    return min(bounds), len(trials)


def _suspect(exhibit: Exhibit, own: Own) -> Path:
    if isinstance(own.suspect, str | os.PathLike):
        return Path(own.suspect).expanduser()
    if own.suspect is not None:
        raise UsageError("The suspect of an image or a document is a file. Give its path.")
    return exhibit.bundle.path(exhibit.manifest.suspect or "The suspect")


@contextmanager
def _picture(path: Path) -> Iterator[Picture]:
    if path.suffix == ".npy":  # it was verified as an array
        yield Grey(np.load(path))
    else:
        with pictures.for_reading(path, path.name) as picture:
            yield picture
