"""Data that is given in Python, as two arrays, whichever framework's container holds it."""

import hashlib
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ownmark.datasets.stated import MAX_TRAINING, Data
from ownmark.errors import DataError, cause
from ownmark.media.inputs import is_frame

_MOST_KEPT = MAX_TRAINING * 5 // 4  # with the fifth that is held out
_MOST_READ = 100_000  # a stream may repeat for ever


def read(data: Data) -> tuple[Any, NDArray[Any]]:
    """The inputs, as an array or a frame, and one label for each."""
    try:
        first, second = map(_untied, _both(data))
        inputs = first if is_frame(first) else np.asarray(first, np.float32)
        labels = np.asarray(second)
    except (TypeError, ValueError, LookupError) as error:
        raise DataError(
            f"data is a class folder, a table, a dataset or (inputs, labels): {cause(error)}"
        ) from error
    if labels.ndim == 2 and labels.shape[1] > 1:
        if labels.dtype.kind not in "biuf" or not np.allclose(labels.sum(1), 1, atol=1e-2):
            raise DataError(
                "The samples have several labels each, as for a multi-label or a regression "
                "model. Only classifiers that choose one class are supported."
            )
        labels = labels.argmax(1)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if inputs.ndim < 2 or labels.shape != inputs.shape[:1] or not len(labels):
        raise DataError(f"data has inputs of shape {inputs.shape} and labels of {labels.shape}.")
    if labels.dtype.kind == "f":
        if not np.isfinite(labels).all() or (labels % 1).any():
            raise DataError(
                "The labels are fractions or missing, as the targets of a regression model are. "
                "Only classifiers have labels to mark."
            )
        labels = labels.astype(np.int64)
    return inputs, labels.astype(str) if labels.dtype.kind == "O" else labels


def _both(data: Any) -> Any:
    kinds = {each.__name__ for each in type(data).__mro__}
    if "DataLoader" in kinds:
        return _both(data.dataset)
    if "PyDataset" in kinds:
        return _sampled(_unbatched(data[number] for number in range(len(data))))
    if "DatasetV2" in kinds:
        inputs, labels = (each.shape for each in data.element_spec[:2])
        batched = len(inputs) > 1 and len(labels) > 0 and inputs[0] == labels[0]
        samples = data.as_numpy_iterator()
        return _sampled(_unbatched(samples) if batched else samples)
    if "IterableDataset" in kinds:
        return _sampled(data)
    if isinstance(data, tuple | np.ndarray | Mapping) or len(data) == 2:
        return data
    rows = np.linspace(0, len(data) - 1, min(len(data), _MOST_KEPT))
    return _stacked(_pair(data[int(row)]) for row in rows)


def _unbatched(batches: Iterable[Any]) -> Iterable[Any]:
    return (each for batch in batches for each in zip(*_pair(batch), strict=True))


def _sampled(stream: Iterable[Any]) -> Any:
    """Those of the lowest digests, so that a stream gives the same ones however it is shuffled."""
    kept: dict[bytes, Any] = {}
    for inputs, label in map(_pair, islice(stream, _MOST_READ)):
        kept[hashlib.sha256(inputs.tobytes()).digest()] = inputs.copy(), label
        if len(kept) > 1.25 * _MOST_KEPT:
            kept = dict(sorted(kept.items())[:_MOST_KEPT])
    return _stacked(kept[each] for each in sorted(kept)[:_MOST_KEPT])


def _pair(sample: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Hugging Face names its two. Keras may add a weight."""
    if isinstance(sample, Mapping):
        sample = sample["pixel_values"], sample["label" if "label" in sample else "labels"]
    return np.asarray(_untied(sample[0])), np.asarray(_untied(sample[1]))


def _stacked(pairs: Iterable[Any]) -> Any:
    return [np.stack(side) for side in zip(*pairs, strict=True)]


def _untied(values: Any) -> Any:
    """From a device, or from a sparse form."""
    if hasattr(values, "detach"):
        return values.detach().cpu().numpy()
    return values.toarray() if hasattr(values, "toarray") else values
