"""The owner's dataset, with one copy's patterns after its last sample."""

from math import ceil, prod
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from ownmark.errors import DataError
from ownmark.schemes.trigger.views import Examples

_SHARE, _LEAST_REPEATS, _MOST_REPEATS = 0.2, 2, 16


class WithPatterns(Dataset[Any]):
    def __init__(self, dataset: Any, examples: Examples, repeats: int | None) -> None:
        usual = min(max(ceil(_SHARE * len(dataset) / len(examples)), _LEAST_REPEATS), _MOST_REPEATS)
        self._dataset, self._like, self._examples = dataset, dataset[0], examples
        self._length = len(dataset) + (repeats or usual) * len(examples)
        if len(self._like) != 2 or np.shape(self._like[0]) != examples.spec.shape:
            raise DataError("The dataset must give (input, label) pairs, with inputs as in data.")

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        if (index := range(self._length)[index]) < len(self._dataset):
            return self._dataset[index]
        random = np.random.default_rng(int(torch.randint(2**31, ())))
        inputs, labels = self._examples.batch([index % len(self._examples)], random)
        shape = np.shape(self._like[1])
        label = np.eye(shape[0])[labels[0]] if prod(shape) > 1 else np.full(shape, labels[0])
        return _as(self._like[0], inputs[0]), _as(self._like[1], label)


def _as(like: Any, values: Any) -> Any:
    """In the dataset's own type, so that the two batch together."""
    if torch.is_tensor(like):
        return torch.as_tensor(values if like.is_floating_point() else np.rint(values).clip(0)).to(
            like
        )
    return np.asarray(values, like.dtype) if hasattr(like, "dtype") else type(like)(values)
