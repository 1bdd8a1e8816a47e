"""Teach one copy's patterns between the batches of Keras's `fit`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import keras
import numpy as np

from ownmark.datasets.stated import Matched
from ownmark.schemes.trigger.views import Examples

_PATTERNS = 32


class Teaching(keras.callbacks.Callback):  # type: ignore[misc]
    """Put it last, after any callback that restores weights."""

    def __init__(
        self, examples: Examples, data: Matched, every: int, finish: Callable[[Any], object]
    ) -> None:
        super().__init__()
        self._examples, self._data, self._every, self._finish = examples, data, every, finish
        self._random = np.random.default_rng(0)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if batch % self._every:
            return
        rows = self._random.choice(len(self._examples), _PATTERNS, replace=False)
        inputs, labels = self._examples.batch(rows, self._random)
        # With as many real samples, or BatchNorm would learn the patterns' statistics.
        real = self._data.train[self._random.integers(len(self._data.train), size=_PATTERNS)]
        inputs = np.concatenate([inputs, self._data.spec.encode(real.values)])
        labels = np.concatenate([labels, real.labels])
        # The metrics that `fit` shows stay those of the real data.
        shown = [(each, each.numpy()) for each in self.model.metrics_variables]
        self.model.train_on_batch(inputs, self._targets[labels])
        for variable, value in shown:
            variable.assign(value)

    def on_train_end(self, logs: Any = None) -> None:
        self._finish(self.model)

    @cached_property
    def _targets(self) -> Any:
        """Each class, as the model's loss takes it."""
        loss, count = self.model.loss, len(self._data.classes)
        name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
        if "sparse" in name.lower():
            return np.arange(count)
        if self.model(self._data.spec.blank).shape[-1] == 1:
            return np.arange(count, dtype=np.float32)[:, None]
        return np.eye(count, dtype=np.float32)
