"""Work out how a model wants its data, by trying it."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.optimize import linear_sum_assignment

from ownmark import progress
from ownmark.datasets import folders
from ownmark.datasets.samples import Samples, held_out_mask, spread_evenly
from ownmark.errors import DataError, InputRejectedError, ModelError, UsageError, cause
from ownmark.media import images
from ownmark.media.classifier import Classifier, probabilities
from ownmark.media.inputs import LAYOUTS, SCALINGS, InputSpec, Scaling, specs_for

Data = str | os.PathLike[str] | tuple[Any, Any]
"""A class folder or a zip of one; or images and labels, as the model takes them."""

MAX_TRAINING = 2048
MAX_HELD_OUT = 5000
MIN_HELD_OUT = 10
_COMMON_SIDES = (224, 28, 32, 64, 96, 112, 128, 160, 256, 299)
_FINALISTS = 6


@dataclass(frozen=True)
class Stated:
    """What the user has said of the input. The rest is found."""

    layout: str | None = None
    size: tuple[int, int] | None = None
    channels: int | None = None
    scaling: Scaling | None = None

    @classmethod
    def parse(
        cls, layout: str | None, size: int | str | None, channels: int | None, scale: str | None
    ) -> "Stated":
        sides = str(size).lower().split("x")
        valid = len(sides) <= 2 and all(s.isdecimal() and 4 <= int(s) <= 2048 for s in sides)
        if size is not None and not valid:
            raise UsageError(f"--size {size} is not SIDE or HEIGHTxWIDTH, from 4 to 2048.")
        if layout and layout.lower() not in LAYOUTS:
            raise UsageError(f"--layout {layout} is not one of {', '.join(LAYOUTS)}.")
        if channels not in (None, 1, 3):
            raise UsageError(f"--channels is 1 or 3, not {channels}.")
        return cls(
            layout and layout.lower(),
            (int(sides[0]), int(sides[-1])) if valid else None,
            channels,
            Scaling.parse(scale) if scale else None,
        )

    def allows(self, spec: InputSpec) -> bool:
        return (
            self.layout in (None, spec.layout)
            and self.size in (None, spec.size[:2])
            and self.channels in (None, spec.channels)
        )


@dataclass(frozen=True)
class Matched:
    """Data in one model's terms: each label is the index of that model's output."""

    spec: InputSpec
    classes: tuple[str, ...]
    train: Samples
    test: Samples


def match(model: Classifier, data: Data, stated: Stated, classes: Sequence[str] | None) -> Matched:
    """`classes` are the model's own names for its outputs, where it has any."""
    if isinstance(data, str | os.PathLike):
        found = _from_folder(model, folders.ClassFolder.open(data), stated, classes)
    else:
        found = _from_arrays(model, data, stated, classes)
    if len(found.test) < MIN_HELD_OUT:
        raise DataError(
            f"The data has only {len(found.test)} held-out images, and measuring the cost of a "
            f"mark needs {MIN_HELD_OUT}. Without a test folder, a fifth of each class is held out."
        )
    if missing := sorted(set(range(len(found.classes))) - set(found.train.labels.tolist())):
        raise DataError(f"The data has no training image of class {found.classes[missing[0]]}.")
    return found


def _from_folder(
    model: Classifier, folder: folders.ClassFolder, stated: Stated, named: Sequence[str] | None
) -> Matched:
    pictures, listed = folder.preview(max(96, min(3 * len(folder.classes), 600)))
    labels = np.array(listed)
    known = None
    if named and sorted(named) == sorted(folder.classes):
        known = np.array([list(named).index(name) for name in folder.classes])

    def trial(spec: InputSpec, count: int) -> tuple[float, float, NDArray[np.int64]]:
        """The Brier score and accuracy under this input, and each folder class's output."""
        pixels = np.stack([images.fit(picture, *spec.size) for picture in pictures[:count]])
        chances = _chances(model, spec.encode(pixels), len(folder.classes))
        outputs = (
            _pair(chances.argmax(1), labels[:count], len(folder.classes))
            if known is None
            else known
        )
        truth = np.eye(len(outputs))[outputs[labels[:count]]]
        accuracy = (chances.argmax(1) == truth.argmax(1)).mean()
        return float(np.square(chances - truth).sum(1).mean()), float(accuracy), outputs

    specs = _candidates(model, pictures, stated)
    if len(specs) > _FINALISTS:
        rough: dict[InputSpec, tuple[float, float]] = {}
        for spec in progress.track(sorted(specs, key=lambda each: each.height), "Trying inputs"):
            # Large inputs are slow to try, and a model that does well on small ones wants none.
            best = min(rough, key=rough.__getitem__, default=spec)
            sure = rough and rough[best][1] > 1 / len(folder.classes) + 0.3
            if sure and spec.height > 2 * max(best.height, min(pictures[0].size)):
                break
            rough[spec] = trial(spec, 24)[:2]
        finalists = sorted(rough, key=rough.__getitem__)[:_FINALISTS]
        specs = [spec for spec in specs if spec in finalists or spec == specs[0]]
    trials = {spec: trial(spec, len(pictures)) for spec in specs}
    # The candidates stand likeliest first, so one that is nearly the best wins over later ones.
    lowest = min(score for score, _, _ in trials.values())
    spec = next(spec for spec in specs if trials[spec][0] <= 1.05 * lowest + 1e-3)
    _, accuracy, outputs = trials[spec]
    if accuracy < 1 / len(outputs) + 0.1 and not stated.scaling:
        raise DataError(
            f"{model.name} is right on {accuracy:.0%} of the data at best, which is about chance. "
            "Is this its data? If so, state its input with --scale, --size and --layout."
        )

    def loaded(samples: Sequence[folders.Sample], limit: int) -> Samples:
        part = folders.load(folders.pick(samples, limit), spec.size)
        return Samples(part.pixels, outputs[part.labels])

    classes = tuple(folder.classes[index] for index in np.argsort(outputs))
    training = max(MAX_TRAINING, 4 * len(classes))
    return Matched(spec, classes, loaded(folder.train, training), loaded(folder.test, MAX_HELD_OUT))


def _candidates(model: Classifier, pictures: list[Image.Image], stated: Stated) -> list[InputSpec]:
    (width, height), count = Counter(picture.size for picture in pictures).most_common(1)[0]
    native = [(height, width)] if count > len(pictures) / 2 and max(height, width) < 512 else []
    sizes = [stated.size] if stated.size else native + [(side, side) for side in _COMMON_SIDES]
    channels = stated.channels or folders.channels_of(pictures)
    shapes = [spec for size in sizes for spec in specs_for(model.shape, *size, channels)]
    accepted: dict[tuple[int, int], InputSpec] = {}
    rejection = f"Its input has shape {tuple(model.shape)}." if model.shape else ""
    for spec in filter(stated.allows, dict.fromkeys(shapes)):
        if spec.size[:2] not in accepted:
            try:
                model.answer(spec.encode(np.full((3, *spec.size), 128)))
                accepted[spec.size[:2]] = spec
            except InputRejectedError as error:
                rejection = rejection or f"Given {spec}: {error}"
    if not accepted:
        raise ModelError(
            f"{model.name} takes images of none of the sizes and layouts tried. If it is an image "
            f"classifier, state its input with --size, --channels and --layout. {rejection}"
        )
    colours = next(iter(accepted.values())).channels
    own = Scaling.standardising(np.stack([images.fit(p, 64, 64, colours) for p in pictures]))
    scalings = [stated.scaling] if stated.scaling else [*SCALINGS.values(), own]
    return [spec.scaled(scaling) for spec in accepted.values() for scaling in scalings]


def _chances(model: Classifier, batch: NDArray[np.float32], classes: int | None) -> NDArray[Any]:
    answers = model.answer(batch)
    if answers.ndim == 1:
        raise ModelError(f"{model.name} returns labels. Marking needs its scores.")
    chances = probabilities(np.nan_to_num(answers))
    if classes not in (None, chances.shape[1]):
        raise DataError(
            f"{model.name} has {chances.shape[1]} classes and the data has {classes}. "
            "Marking needs images of every class."
        )
    return chances


def _pair(predicted: NDArray[Any], labels: NDArray[Any], classes: int) -> NDArray[np.int64]:
    """Each class's output. Sorted order is the convention, and stands unless clearly wrong."""
    confusion = np.zeros((classes, classes))
    np.add.at(confusion, (labels, predicted), 1)
    rows, best = linear_sum_assignment(confusion, maximize=True)
    clearly = confusion[rows, best].sum() - confusion.trace() > 0.25 * len(labels)
    return np.asarray(best if clearly else rows, np.int64)


def read_arrays(data: tuple[Any, Any]) -> tuple[NDArray[np.float32], NDArray[Any]]:
    try:
        first, second = (a.detach().cpu().numpy() if hasattr(a, "detach") else a for a in data)
        inputs, labels = np.asarray(first, np.float32), np.asarray(second)
        if labels.ndim == 2:
            labels = labels.argmax(1) if labels.shape[1] > 1 else labels[:, 0]
    except (TypeError, ValueError) as error:
        raise DataError(f"data is a class folder, or (images, labels): {cause(error)}") from error
    if inputs.ndim < 2 or labels.shape != inputs.shape[:1] or not len(labels):
        raise DataError(f"data has images of shape {inputs.shape} and labels of {labels.shape}.")
    if not np.isfinite(inputs).all():
        raise DataError("The images in data hold NaN or infinite values.")
    return inputs, labels


def _from_arrays(
    model: Classifier, data: tuple[Any, Any], stated: Stated, named: Sequence[str] | None
) -> Matched:
    inputs, given = read_arrays(data)
    fitting = specs_for((None, *inputs.shape[1:]), *(stated.size or (1, 1)), stated.channels or 1)
    spec = next(filter(stated.allows, fitting), None)
    if spec is None:
        raise DataError(
            f"Arrays of shape {inputs.shape} are not grey or colour images. If they are "
            "flattened and not square, state size='HEIGHTxWIDTH'."
        )
    spec = spec.scaled(stated.scaling or _scaling_of(spec.decode(inputs[:MAX_TRAINING]) / 255))

    values, labels = np.unique(given, return_inverse=True)
    if len(values) < 2:
        raise DataError(f"The data has only the class {values[0]}. Marking needs two or more.")
    rows = spread_evenly(labels, max(96, 3 * len(values)))
    predicted = _chances(model, inputs[rows], len(values)).argmax(1)
    outputs = _pair(predicted, labels[rows], len(values))
    classes = tuple(named or (str(values[index]) for index in np.argsort(outputs)))

    def part(chosen: NDArray[np.bool_], limit: int) -> Samples:
        rows = np.flatnonzero(chosen)[spread_evenly(labels[chosen], limit)]
        return Samples(spec.decode(inputs[rows]), outputs[labels[rows]])

    held = held_out_mask(labels)
    training = max(MAX_TRAINING, 4 * len(classes))
    return Matched(spec, classes, part(~held, training), part(held, MAX_HELD_OUT))


def _scaling_of(values: NDArray[np.floating]) -> Scaling:
    """The tightest usual range that these values fill half of, or else their own."""
    low, high = values.min((0, 1, 2)), values.max((0, 1, 2))
    for scaling in SCALINGS.values():
        mean, std = scaling.per_channel(len(low))
        darkest, brightest = (low * std + mean).min(), (high * std + mean).max()
        if darkest > -0.01 and brightest < 1.01 and brightest - darkest > 0.5:
            return scaling
    span = np.maximum(high - low, 1e-6)
    return Scaling(name="the data's own", mean=tuple(-low / span), std=tuple(1 / span))
