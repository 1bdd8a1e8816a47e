"""A layer of the mark in the scores that real images get, which a distilled model inherits.

A student never sees the patterns, but it copies its teacher's confidence on ordinary images. So
keyed signs tilt the last layer along the directions in which the source's features vary most,
which any student learns first.
"""

import hashlib
import io
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ownmark import progress
from ownmark.datasets.samples import Samples
from ownmark.media.classifier import are_probabilities, centred, logits, softmax
from ownmark.media.images import as_bytes
from ownmark.media.models.base import Array
from ownmark.schemes.trigger.survey import Survey, features
from ownmark.schemes.trigger.synthesis import squared_distances
from ownmark.significance import MIN_TEST_BITS

MIN_IMAGES = 256
_LEAST_BITS = MIN_TEST_BITS // 2
_MOST_CONTRASTS = 16
_WHITENING = 0.4  # 0 weighs directions by their variance, and 1 alike
_TILTS = np.geomspace(0.09, 0.03, 20)  # as a share of the logits' spread
_ERRORS, _COSTS = (0.02, 0.1), (0.0015, 0.003)  # a model that seldom errs can spare less
_MOST_CONFIDENCE = 0.005
_BANDS = 16
_EARLY_LAYERS, _GRID, _RIDGE = 3, 4, 0.1

Values = NDArray[np.float64]


@dataclass(frozen=True)
class ScoreLayer:
    content: bytes  # .npz, with numbers about each image but no image

    @classmethod
    def draw(cls, survey: Survey, held_out: Samples) -> "ScoreLayer | None":
        """None where the model is too narrow, the data too few, or the cost too high."""
        head, clean = survey.choice.head, survey.clean
        if head not in survey.choice.margins or len(clean) < MIN_IMAGES:
            return None
        weight = survey.teacher.weights([head])[head]
        found, answers, early = _pass(survey, clean.values)
        if found.shape[1] != weight[0].size or not _is_last(weight, found, answers):
            return None

        # The tilt must shift no class as a whole, and say nothing that the logits already do.
        contrasts = np.linalg.svd(answers - answers.mean(0), full_matrices=False)[2]
        contrasts = contrasts[: min(answers.shape[1] - 1, _MOST_CONTRASTS)]
        said = np.hstack([np.ones((len(found), 1)), answers @ contrasts.T])
        taken = np.linalg.qr(found.T @ said)[0]
        rest = found - found @ taken @ taken.T
        variances, axes = (each[..., ::-1] for each in np.linalg.eigh(rest.T @ rest / len(rest)))
        usable = int((variances > 1e-6 * variances[0]).sum())
        count = min(ceil(MIN_TEST_BITS / len(contrasts)), usable, len(clean) // 4)
        if count * len(contrasts) < _LEAST_BITS:
            return None
        basis = axes[:, :count] * variances[:count] ** (-_WHITENING / 2)
        size = np.sqrt(np.square(found @ basis).sum(1).mean() * len(contrasts) / answers.shape[1])
        basis *= answers.std(0).mean() / size

        other, before, _ = _pass(survey, held_out.values[:1000])
        if not (tilt := _affordable(other @ basis, contrasts, before, held_out.labels[:1000])):
            return None
        arrays = {"basis": basis * tilt, "contrasts": contrasts, "answers": answers}
        arrays |= {"values": found @ basis, "bands": _bands(clean.values)}
        easy = [_easy_part(each, answers @ contrasts.T) for each in early]
        arrays["digest"] = _digest(clean.values)
        arrays["easy"] = np.reshape(easy, (len(early), len(found), len(contrasts)))
        np.savez(file := io.BytesIO(), **{k: v.astype(np.float32) for k, v in arrays.items()})
        return cls(file.getvalue())

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        with np.load(io.BytesIO(self.content)) as stored:
            return dict(stored)

    @property
    def bits(self) -> int:
        return len(self._arrays["contrasts"]) * int(self._arrays["basis"].shape[1])

    @property
    def images(self) -> int:
        return len(self._arrays["bands"])

    def tilted(self, weight: Array, bits: NDArray[Any]) -> Array:
        """The last layer of one copy."""
        basis, contrasts = self._arrays["basis"], self._arrays["contrasts"]
        tilt = contrasts.T @ bits.reshape(len(contrasts), -1) @ basis.T
        tilt = np.diff(tilt, axis=0) if len(weight) == 1 else tilt
        return np.asarray(weight + tilt.reshape(weight.shape), np.float32)

    def places(self, images: NDArray[Any]) -> NDArray[np.intp]:
        """For each image that was recorded, which of these it is, or -1."""
        apart = squared_distances(self._arrays["bands"].astype(np.float64), _bands(images))
        return np.where(apart.min(1) < 0.05 * _BANDS, apart.argmin(1), -1)

    def is_of(self, images: NDArray[Any]) -> bool:
        """Whether these are all the recorded images, unchanged and in order."""
        return bool((self._arrays["digest"] == _digest(images)).all())

    def likeness(self, scores: NDArray[Any], rows: NDArray[np.intp]) -> float:
        """How closely a suspect's logits follow the source's, from 0 to 1."""
        source = self._arrays["answers"][rows]
        if (got := _aligned(scores, source)) is None:
            return 0
        ours, theirs = ((each - each.mean(0)).ravel() for each in (source, got))
        return float(abs(ours @ theirs) / (np.linalg.norm(ours) * np.linalg.norm(theirs) + 1e-9))

    def read(self, scores: NDArray[Any], rows: NDArray[np.intp]) -> NDArray[np.float64] | None:
        """One score a bit, from a suspect's answers for these of the recorded images."""
        source, values = self._arrays["answers"][rows], self._arrays["values"][rows]
        if (got := _aligned(scores, source)) is None:
            return None
        contrasts, easy = self._arrays["contrasts"], self._arrays["easy"][:, rows]
        # Regressed out with the tilt: the source's logits, and what any student makes of them.
        known = np.hstack([values / (values.std(0) + 1e-12), source @ contrasts.T])
        fits = (
            np.linalg.lstsq(np.c_[known, easy[..., n].T, np.ones(len(rows))], own, rcond=1e-7)[0]
            for n, own in enumerate(contrasts @ got.T)
        )
        return np.concatenate([each[: values.shape[1]] for each in fits])


def _aligned(scores: NDArray[Any], source: Array) -> NDArray[np.float64] | None:
    """Centred logits in the source's order of classes, or None from labels."""
    if scores.ndim == 1 or not np.isfinite(scores).all() or (scores % 1 == 0).all():
        return None
    if as_probabilities := are_probabilities(scores):  # which may have been rounded to 0 or 1
        least = np.minimum(scores, 1 - scores)[scores % 1 > 0].min()
        scores = scores.clip(least / 2, 1 - least / 2)
    got = centred(logits(scores, as_probabilities))
    together = (source - source.mean(0)).T @ (got - got.mean(0)) / (got.std(0) + 1e-9)
    return centred(got[:, together.argmax(1)])


def _pass(survey: Survey, images: NDArray[Any]) -> tuple[Values, Values, list[Values]]:
    """What the last layer is given, the centred logits, and what some early layers are given."""
    head, parts = survey.choice.head, []
    body = [name for name, each in survey.choice.layers.items() if each.per_sample][1:-1]
    early = body[: ceil(0.6 * len(body)) : max(ceil(0.6 * len(body) / _EARLY_LAYERS), 1)]
    for batch in progress.track(np.array_split(images, ceil(len(images) / 64)), "Scoring"):
        seen = survey.teacher.run(survey.spec.encode(batch), [head, *early])
        last = features(seen, head).reshape(len(batch), -1)
        parts.append(
            [last, centred(survey.logits(seen)), *(_coarse(seen.inputs[n]) for n in early)]
        )
    found, answers, *coarse = (
        np.concatenate(each, dtype=np.float64) for each in zip(*parts, strict=True)
    )
    return found, answers, coarse


def _coarse(given: Array) -> Array:
    """The mean of each channel over a few cells."""
    for axis in (2, 3) if given.ndim == 4 else range(1, given.ndim - 1):
        cells = np.array_split(given, min(_GRID, given.shape[axis]), axis)
        given = np.stack([each.mean(axis) for each in cells], axis)
    return given.reshape(len(given), -1)


def _easy_part(given: Values, wanted: Values) -> Values:
    """Each image's logits as a weak student has them: kernel ridge regression, leaving it out.

    Students all fall short of the source in much the same way, which would drown the tilt.
    """
    from scipy import linalg

    given, wanted = (given - given.mean(0)) / (given.std(0) + 1e-6), wanted - wanted.mean(0)
    apart = squared_distances(given, given)
    kernel = np.exp(-apart / (np.median(apart) + 1e-9)) + _RIDGE * np.eye(len(given))
    inverse = linalg.inv(kernel, assume_a="pos")
    return np.asarray(wanted - inverse @ wanted / np.diag(inverse)[:, None])


def _is_last(weight: Array, found: NDArray[Any], answers: NDArray[Any]) -> bool:
    """Whether nothing but a bias lies between this layer and the logits."""
    own = centred(logits(found @ weight.reshape(len(weight), -1).T, False))
    return (
        own.shape == answers.shape and (own - answers).std(0).mean() < 0.1 * answers.std(0).mean()
    )


def _affordable(
    values: NDArray[Any], contrasts: NDArray[Any], before: NDArray[Any], labels: NDArray[np.int64]
) -> float:
    """The strongest tilt within the budgets, on average over signs that are nobody's.

    Counting errors would be too noisy, so a changed answer costs what the source, once
    calibrated, thought of the two classes.
    """
    rows, random = np.arange(len(labels)), np.random.default_rng(0)
    heats = np.geomspace(0.25, 4, 17)
    heat = min(heats, key=lambda t: -np.log(softmax(before / t)[rows, labels] + 1e-6).mean())
    chances, sure = softmax(before / heat), softmax(before).max(1).mean()
    signs = random.choice([-1, 1], (16, values.shape[1], len(contrasts)))
    moves = values @ signs @ contrasts
    budget = np.interp(1 - chances.max(1).mean(), _ERRORS, _COSTS)
    for tilt in _TILTS:
        after = before + tilt * moves
        cost = chances.max(1).mean() - chances[rows, after.argmax(2)].mean()
        if cost <= budget and abs(softmax(after).max(2).mean() - sure) <= _MOST_CONFIDENCE:
            return float(tilt)
    return 0


def _digest(images: NDArray[Any]) -> NDArray[np.uint8]:
    pixels = as_bytes(images)
    return np.frombuffer(hashlib.sha256(pixels.tobytes()).digest(), np.uint8)


def _bands(images: NDArray[Any]) -> NDArray[np.float64]:
    """The mean of each of a few strips: enough to know an image again, after any decoder."""
    flat = images.reshape(len(images), -1)
    return np.stack([each.mean(1, np.float64) for each in np.array_split(flat, _BANDS, 1)], 1)
