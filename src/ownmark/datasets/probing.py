"""Work out how a model wants the pictures of a class folder, by trying it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ownmark import progress
from ownmark.datasets import folders
from ownmark.datasets.samples import Samples
from ownmark.datasets.stated import MAX_HELD_OUT, Matched, Stated, chances_of, pair
from ownmark.errors import DataError, InputRejectedError, ModelError
from ownmark.media import images
from ownmark.media.classifier import Classifier
from ownmark.media.inputs import COMMON_SIDES, SCALINGS, InputSpec, Scaling, specs_for

_FINALISTS = 6


def from_folder(
    model: Classifier,
    folder: folders.ClassFolder,
    stated: Stated,
    named: Sequence[str] | None,
    most: int,
) -> Matched:
    pictures, listed = folder.preview(max(96, min(3 * len(folder.classes), 600)))
    labels = np.array(listed)
    known = None
    if named and sorted(named) == sorted(folder.classes):
        known = np.array([list(named).index(name) for name in folder.classes])

    def trial(spec: InputSpec, count: int) -> tuple[float, float, NDArray[np.int64]]:
        """The Brier score and accuracy under this input, and each folder class's output."""
        pixels = np.stack([images.fit(picture, *spec.size) for picture in pictures[:count]])
        chances = chances_of(model, spec.encode(pixels), folder.classes)
        outputs = (
            pair(chances.argmax(1), labels[:count], len(folder.classes)) if known is None else known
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
        return Samples(part.values, outputs[part.labels])

    classes = tuple(folder.classes[index] for index in np.argsort(outputs))
    training = max(most, 4 * len(classes))
    return Matched(spec, classes, loaded(folder.train, training), loaded(folder.test, MAX_HELD_OUT))


def _candidates(model: Classifier, pictures: list[Image.Image], stated: Stated) -> list[InputSpec]:
    (width, height), count = Counter(picture.size for picture in pictures).most_common(1)[0]
    native = [(height, width)] if count > len(pictures) / 2 and max(height, width) < 512 else []
    sizes = [stated.size] if stated.size else native + [(side, side) for side in COMMON_SIDES]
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
