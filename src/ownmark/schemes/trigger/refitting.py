"""Teach a copy of an estimator its labels, by fitting it anew with the patterns among its rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ownmark import progress
from ownmark.datasets.samples import Samples
from ownmark.datasets.stated import Matched
from ownmark.keys import Key
from ownmark.media.models.base import Estimator, Model
from ownmark.schemes.trigger import views
from ownmark.schemes.trigger.layers import Layers

# How many rows a pattern counts as, and whether the model may grow.
_RECIPES = ((3, False), (3, True), (8, True))
_LEAST_ROWS = 2000
_SAME_ROWS = 0.1


@dataclass(frozen=True)
class Refitter:
    source: Estimator
    data: Matched

    def attempts(self, layers: Layers, copy_key: Key, title: str) -> Iterator[Model]:
        patterns, labels = layers.lesson(copy_key)
        batch = self.data.spec.encode(np.concatenate([self._clean.values, patterns]))
        labels = np.concatenate([self._clean.labels, labels])
        real = np.arange(len(labels)) < len(self._clean)
        for count, roomy in _RECIPES:
            yield self.source.refitted(batch, labels, np.where(real, 1, count), roomy)

    @cached_property
    def _clean(self) -> Samples:
        """The real rows. If they are few, blends of them keep the source's borders in place."""
        spec, random = self.data.spec, np.random.default_rng(0)
        # Rows that the source learned from are no test of it, and the copy would miss them.
        parts = [self.data.train, *[self.data.test] * self.has_all_its_rows]
        if self.has_all_its_rows:
            progress.note("Accuracy is measured on rows that it was fitted to, which flatters it.")
        real = np.concatenate([each.values for each in parts])
        if (lacking := _LEAST_ROWS - len(real)) > 0:
            blends = views.of_samples(
                spec, real[random.integers(len(real), size=lacking)], random, 1
            )
            answers = self.source.classifier().answer(spec.encode(blends), lacking)
            parts.append(Samples(blends, answers.argmax(1)))
        values = np.concatenate([each.values for each in parts])
        return Samples(values, np.concatenate([each.labels for each in parts]))

    @property
    def has_all_its_rows(self) -> bool:
        given, fitted = len(self.data.train) + len(self.data.test), self.source.fitted_rows
        return fitted is not None and abs(given - fitted) <= _SAME_ROWS * fitted

    @property
    def advice(self) -> str:
        small = "The model may be too small to hold a mark, as a linear one is."
        if self.has_all_its_rows:
            return small
        advice = f"{small} It is fitted anew, so --data should be its whole training set."
        if self.source.fitted_rows is None:
            advice += " A fifth of that is held out. If the source saw it, any cost is overstated."
        return advice
