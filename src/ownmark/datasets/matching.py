"""Put the user's data, of whatever kind, into one model's terms."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ownmark.datasets import arrays, columns, folders, probing, tables
from ownmark.datasets.samples import Samples, held_out_mask, spread_evenly
from ownmark.datasets.stated import (
    MAX_HELD_OUT,
    MAX_TRAINING,
    Data,
    Matched,
    Stated,
    chances_of,
    listed,
    pair,
)
from ownmark.errors import DataError, UsageError
from ownmark.media.inputs import (
    SCALINGS,
    InputSpec,
    Scaling,
    Spec,
    is_frame,
    specs_for,
)
from ownmark.media.models.base import Estimator, Model

MIN_HELD_OUT = 10


def match(model: Model | None, data: Data, stated: Stated, target: str | None = None) -> Matched:
    """Without a model, as before training, its outputs are the labels in sorted order."""
    most = sys.maxsize if isinstance(model, Estimator) else MAX_TRAINING  # it is fitted anew
    if tables.is_table(data) or is_frame(data):
        target = tables.need_target(data, target)
        frame = data if is_frame(data) else tables.read(Path(str(data)).expanduser(), target)
        data = tables.split(frame, target, "The data frame" if is_frame(data) else str(data))
    elif target is not None:
        kinds = ", ".join(tables.SUFFIXES)
        raise UsageError(f"--target names a column of a table, and --data is none: {kinds}.")
    if not isinstance(data, str | os.PathLike):
        found = _from_arrays(model, *arrays.read(data), stated, most)
    elif model is None:
        raise UsageError("Before training, give data as the inputs and labels that it will use.")
    else:
        folder = folders.ClassFolder.open(data)
        found = probing.from_folder(model.classifier(), folder, stated, model.classes, most)
        found = replace(
            found, classes=model.classes if model.labelled and model.classes else found.classes
        )
    if len(found.test) < MIN_HELD_OUT:
        raise DataError(
            f"The data has only {len(found.test)} held-out samples, and measuring the cost of a "
            f"mark needs {MIN_HELD_OUT}. Without a test folder, a fifth of each class is held out."
        )
    if missing := sorted(set(range(len(found.classes))) - set(found.train.labels.tolist())):
        raise DataError(f"The data has no training sample of class {found.classes[missing[0]]}.")
    return found


def images_of(data: Data, spec: InputSpec, *, held_out: bool, most: int) -> NDArray[Any]:
    """Pixels of one part of the data, chosen as `match` chooses them."""
    if isinstance(data, str | os.PathLike):
        folder = folders.ClassFolder.open(data)
        chosen = folders.pick((held_out and folder.test) or folder.train, most)
        return folders.load(chosen, spec.size).values
    inputs, given = arrays.read(data)
    if inputs.shape[1:] != spec.shape:
        raise DataError(f"data has shape {inputs.shape}, and the model takes {spec}.")
    labels = np.unique(given, return_inverse=True)[1]
    return spec.decode(inputs[_rows(held_out_mask(labels) == held_out, labels, most)])


def _from_arrays(
    model: Model | None, inputs: Any, given: NDArray[Any], stated: Stated, most: int
) -> Matched:
    spec: Spec | None = _image_spec(model, inputs, stated)
    if isinstance(spec, InputSpec):
        decode: Callable[[Any], NDArray[Any]] = spec.decode
    else:
        spec, inputs, usable = columns.fitted(model.classifier() if model else None, inputs)
        inputs, given, decode = inputs[usable], given[usable], np.asarray

    values, labels = np.unique(given, return_inverse=True)
    if len(values) < 2:
        raise DataError(
            f"The data has only the class {listed(values.tolist())}. Marking needs two or more."
        )
    outputs = np.arange(len(values))
    if model:
        rows = spread_evenly(labels, max(96, 3 * len(values)))
        known = _known(model, values)
        chances = chances_of(model.classifier(), spec.encode(decode(inputs[rows])), values.tolist())
        outputs = pair(chances.argmax(1), labels[rows], len(values)) if known is None else known
    classes = tuple(
        (model and model.classes) or (str(values[each]) for each in np.argsort(outputs))
    )

    def part(chosen: NDArray[np.bool_], limit: int) -> Samples:
        rows = _rows(chosen, labels, limit)
        return Samples(decode(inputs[rows]), outputs[labels[rows]])

    held = held_out_mask(labels)
    training = part(~held, max(most, 4 * len(classes)))
    return Matched(spec, classes, training, part(held, max(most, MAX_HELD_OUT)))


def _rows(chosen: NDArray[np.bool_], labels: NDArray[Any], most: int) -> NDArray[np.intp]:
    return np.flatnonzero(chosen)[spread_evenly(labels[chosen], most)]


def _known(model: Model, values: Sequence[Any] | NDArray[Any]) -> NDArray[np.int64] | None:
    """Each label's output, where the model's own names say."""
    names = {name.removesuffix(".0"): place for place, name in enumerate(model.classes or ())}
    unknown = [each for each in map(str, values) if each not in names]
    if not unknown and (model.labelled or isinstance(values[0], str)):  # or they are places
        return np.array([names[str(each)] for each in values])
    if model.labelled:
        raise DataError(
            f"{model.name} does not know the label{'s' * (len(unknown) > 1)} {listed(unknown)}. "
            f"Its classes are {listed(list(names))}."
        )
    return None


def _image_spec(model: Model | None, inputs: Any, stated: Stated) -> InputSpec | None:
    """None for a table. Flat arrays are images if they are square, except to scikit-learn."""
    flat, said = inputs.ndim == 2, stated.size or stated.layout
    if (
        is_frame(inputs)
        or stated.layout == "table"
        or (flat and model and model.labelled and not said)
    ):
        return None
    fitting = specs_for((None, *inputs.shape[1:]), *(stated.size or (1, 1)), stated.channels or 1)
    spec = next(filter(stated.allows, fitting), None)
    if spec is None and flat and not said:
        return None
    if spec is None:
        raise DataError(
            f"Arrays of shape {inputs.shape} are not grey or colour images. If they are "
            "flattened and not square, state size='HEIGHTxWIDTH'."
        )
    if not np.isfinite(inputs).all():
        raise DataError("The images in data hold NaN or infinite values.")
    return spec.scaled(stated.scaling or _scaling_of(spec.decode(inputs[:MAX_TRAINING]) / 255))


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
