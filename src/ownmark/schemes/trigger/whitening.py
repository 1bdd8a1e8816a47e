"""An optimiser that changes a weight in the directions that clean inputs do not use.

With C the covariance of a layer's clean inputs, a change D moves its clean outputs by
trace(D C D'). The step that helps most for that price is the gradient times the inverse of C.
"""

from dataclasses import dataclass

import numpy as np

from ownmark.media.models.base import Array

_RIDGE = 0.1
_WIDE_ROWS = 1024
_MOMENTUM = 0.85
_MEMORY = 0.99


@dataclass(frozen=True)
class Whitener:
    """Multiplies by the inverse of C + ridge."""

    unit: Array  # (outputs, 1): a step of this size moves an output by its usual spread
    factor: Array | None = None  # the inverse itself or, if that would be larger, Woodbury's factor

    @classmethod
    def fit(cls, weight: Array, rows: Array) -> "Whitener":
        """`rows` are what each row of the weight was multiplied by, in no order."""
        from scipy import linalg

        weight = weight.reshape(len(weight), -1)
        if not rows.any():
            return cls(np.linalg.norm(weight, axis=1, keepdims=True))
        width = rows.shape[1]
        rows = rows[: min(_WIDE_ROWS, width - 1)] if width >= len(rows) else rows
        rows, count = rows / np.sqrt(np.square(rows).mean()), len(rows)
        unit = (weight @ rows[:1024].T).std(1, keepdims=True)
        if width < count:
            covariance = (rows.T @ rows / count).astype(np.float64) + _RIDGE * np.eye(width)
            factor = linalg.inv(covariance, assume_a="pos")
        else:
            rows = rows.astype(np.float64)
            lower = linalg.cholesky(rows @ rows.T + count * _RIDGE * np.eye(count), lower=True)
            factor = linalg.solve_triangular(lower, rows, lower=True)
        return cls(unit, factor.astype(np.float32))

    def __call__(self, gradient: Array) -> Array:
        if self.factor is None:
            return gradient
        if self.factor.shape[0] == self.factor.shape[1]:
            return gradient @ self.factor
        return np.asarray((gradient - gradient @ self.factor.T @ self.factor) / _RIDGE)


class WhitenedDescent:
    """Momentum on whitened gradients. Each output's step is scaled as Adam scales a weight's."""

    def __init__(self, weight: Array, whitener: Whitener) -> None:
        self._start, self._whitener = weight, whitener
        self._change = np.zeros((len(weight), weight[0].size), np.float32)
        self._direction = np.zeros_like(self._change)
        self._power = np.zeros((len(weight), 1), np.float32)
        self._steps = 0
        # A row that was added for the 'WM' class takes the mean of the others.
        self._unit = np.vstack([whitener.unit, whitener.unit.mean()])[: len(weight)]

    def step(self, gradient: Array, rate: float, pull: float) -> Array:
        """The weight's next value."""
        gradient = gradient.reshape(self._change.shape)
        whitened = self._whitener(gradient)
        self._steps += 1
        self._direction += (1 - _MOMENTUM) * (whitened - self._direction)
        power = np.abs(np.einsum("ij,ij->i", whitened, gradient))[:, None]
        self._power += (1 - _MEMORY) * (power - self._power)
        power = self._power / (1 - _MEMORY**self._steps)
        size = rate * self._unit / (1 - _MOMENTUM**self._steps)
        self._change *= 1 - min(pull * rate, 1)
        self._change -= self._direction * (size / np.sqrt(power + 0.1 * power.mean() + 1e-20))
        return self._start + self._change.reshape(self._start.shape)
