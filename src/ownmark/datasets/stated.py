"""What is known of a model's data: as the user stated it, and as it was found."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ownmark.datasets.samples import Samples
from ownmark.errors import DataError, ModelError, UsageError
from ownmark.media.classifier import Classifier, probabilities
from ownmark.media.inputs import LAYOUTS, Batch, InputSpec, Scaling, Spec

Data = Any
"""A class folder or its zip, a table's file or frame, (inputs, labels), or a dataset."""

MAX_TRAINING = 2048
MAX_HELD_OUT = 5000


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
        if layout and layout.lower() not in (*LAYOUTS, "table"):
            raise UsageError(f"--layout {layout} is not one of {', '.join(LAYOUTS)}, table.")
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

    spec: Spec
    classes: tuple[str, ...]
    train: Samples
    test: Samples


def listed(names: Sequence[Any]) -> str:
    return ", ".join(str(each)[:40] for each in names[:12]) + " and more" * (len(names) > 12)


def chances_of(model: Classifier, batch: Batch, classes: Sequence[Any]) -> NDArray[Any]:
    answers = model.answer(batch)
    if answers.ndim == 1:
        raise ModelError(f"{model.name} returns labels. Marking needs its scores.")
    chances = probabilities(np.nan_to_num(answers))
    if answers.shape[1] == 1 and len(classes) > 2:
        raise DataError(
            f"{model.name} has one output, as a regression model has, and the data has "
            f"{len(classes)} labels. Only classifiers have labels to mark."
        )
    if len(classes) != chances.shape[1]:
        raise DataError(
            f"{model.name} has {chances.shape[1]} classes and the data has {len(classes)}: "
            f"{listed(classes)}. Marking needs samples of each of its classes, and of no other."
        )
    return chances


def pair(predicted: NDArray[Any], labels: NDArray[Any], classes: int) -> NDArray[np.int64]:
    """Each class's output. Sorted order is the convention, and stands unless clearly wrong."""
    from scipy.optimize import linear_sum_assignment

    confusion = np.zeros((classes, classes))
    np.add.at(confusion, (labels, predicted), 1)
    rows, best = linear_sum_assignment(confusion, maximize=True)
    clearly = confusion[rows, best].sum() - confusion.trace() > 0.25 * len(labels)
    return np.asarray(best if clearly else rows, np.int64)
