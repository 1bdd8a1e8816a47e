"""Score a suspect model against one copy: by asking it again, or from the owner's transcript."""

import hashlib
import json
import zipfile
from functools import partial
from math import log10

import numpy as np

from ownmark.errors import BundleError, QueryError, UsageError
from ownmark.media.classifier import Classifier
from ownmark.schemes.trigger import reading as reader
from ownmark.schemes.trigger import weights
from ownmark.schemes.trigger.layers import Layers
from ownmark.schemes.trigger.patterns import PatternSet
from ownmark.verifiers import suspects
from ownmark.verifiers.evidence.bundle import check_expansion
from ownmark.verifiers.evidence.exhibit import Auditor, Exhibit, Score
from ownmark.verifiers.findings import Verdict
from ownmark.verifiers.models import examining, questioning, trials
from ownmark.verifiers.models.targets import Target

_STOPPING_RULES = 2  # a transcript says whether its queries could stop early


def rescore(exhibit: Exhibit, auditor: Auditor) -> Score:
    layers = Layers(PatternSet.from_bytes(exhibit.patterns), partial(_layer, exhibit))
    target = Target(layers, [exhibit.papers.draw], [exhibit.key], [exhibit.papers.issue])
    if auditor.suspect is not None:
        return _asked_again(exhibit, auditor, target)
    transcript = exhibit.bundle.path(exhibit.claim.member("transcript.json")).read_bytes()
    return Score(
        float(_replayed(transcript, target).bounds[0]),
        questioning.candidates(target, _STOPPING_RULES),
        from_transcript=True,
    )


def _layer(exhibit: Exhibit, digest: str) -> bytes | None:
    if (member := f"patterns/{digest}") not in exhibit.manifest.members:
        return None
    path = exhibit.bundle.path(member)
    if hashlib.sha256(content := path.read_bytes()).hexdigest() != digest:
        raise BundleError(f"{member} is not what its name says.")
    if content.startswith(b"PK"):  # The layer of scores is itself an archive, which NumPy unpacks.
        with zipfile.ZipFile(path) as arrays:
            check_expansion(member, sum(each.file_size for each in arrays.infolist()), len(content))
    return content


def _asked_again(exhibit: Exhibit, auditor: Auditor, target: Target) -> Score:
    """The owner chose which layers to show. `examine` counts them all, shown or not."""
    if target.layers.scores and auditor.data is None:
        raise UsageError("This match rests on scores for the owner's images. Give them as --data.")
    asked = questioning.Questions(
        auditor.alpha / exhibit.candidates(1),  # so that it stops only at a match that will hold
        audited=True,
        early_stop=False,
        reserve=bool(target.layers.reserve),
        images=questioning.images_from(auditor.data),
    )
    loading = suspects.Loading(auditor.trust, sandbox=True)
    with suspects.opened(auditor.suspect, None, None, loading) as suspect:
        finding = examining.examine(suspect.classifier, [target], asked).finding
    readings = int(finding.scores.get("candidates", 1))
    score = Score(finding.log10_p - log10(readings), readings)
    if finding.verdict is Verdict.INCONCLUSIVE and exhibit.corrected(score) > log10(auditor.alpha):
        raise QueryError(f"{finding.suspect} could not be tested. {finding.reason}")
    return score


def _replayed(transcript: bytes, target: Target) -> trials.Trial:
    """Score the recorded answers. They must be all of a layer's, or the first of its patterns'."""
    recorded, layers = json.loads(transcript), target.layers
    layer = recorded.get("layer", "triggers")
    trial: trials.Trial | None = None
    if layer == "weights" and layers.weights:
        if np.shape(recorded["scores_read"]) != (weights.BITS,):
            raise BundleError(f"Evidence from weights needs a score for all {weights.BITS} bits.")
        trial = trials.of_weights(target, np.array(recorded["scores_read"], np.float64))
    elif layer == "scores" and layers.scores:
        if recorded["rows"] != list(range(layers.scores.images)):
            raise BundleError("Evidence from scores needs every image that was marked with.")
        trial = trials.of_scores(target, np.array(recorded["answers"]), np.array(recorded["rows"]))
    elif patterns := {"triggers": layers.working, "reserve": layers.reserve}.get(layer):
        fit = reader.Fit(patterns.header.spec, 0, 1)
        reading = reader.Reading(Classifier("The transcript", list), patterns, fit.spec, fit)
        for answers in recorded["answers"]:
            reading.record(np.array(answers))
        # Where answers are missing, only the bound that is valid at any stop holds.
        stopped = recorded["sequential"] or len(reading.votes) < len(patterns.inputs)
        labels = trials.labels_of(target, patterns)
        trial = trials.VoteTrial(target, layer, reading, labels, stopped)
        trial.bounds = trial.history([trial.asked])[:, 0]
    if trial is None:
        raise BundleError(f"The transcript is of the layer {layer!r}, which the bundle lacks.")
    return trial
