"""An optimiser that changes a weight in the directions that clean images do not use.

With C the covariance of a layer's clean inputs, a change D moves its clean outputs by
trace(D C D'). The step that helps most for that price is the gradient times the inverse of C.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ownmark.classifiers.fitting import fast_dtype

_RIDGE = 0.1
_STRONG = 16
_WIDE_ROWS = 1024
_MOMENTUM = 0.85
_MEMORY = 0.99


@dataclass(frozen=True)
class Whitener:
    """Multiplies by the inverse of C + ridge.

    The strongest directions of C are set apart and done in float32. In bfloat16, a rounding
    error that fell along one of them would undo all the care taken.
    """

    unit: Tensor  # (outputs, 1): a step of this size moves an output by its usual spread
    strong: Tensor | None = None  # (width, few), orthonormal
    strength: Tensor | None = None  # (few,), their variances
    rest: Tensor | None = None  # the inverse itself or, if that would be larger, Woodbury's factor

    @classmethod
    def fit(cls, weight: Tensor, inputs: list[Tensor]) -> "Whitener":
        weight = weight.detach().flatten(1)
        rows = torch.cat(inputs) if inputs else torch.empty(0)
        if not rows.any():
            return cls(weight.norm(dim=1, keepdim=True))
        width = rows.shape[1]
        if width >= len(rows):
            rows = rows[torch.randperm(len(rows))[: min(_WIDE_ROWS, width - 1)]]
        rows = rows / rows.square().mean().sqrt()
        count = len(rows)
        unit = (weight @ rows[:1024].T).std(1, keepdim=True)
        _, values, strong = torch.svd_lowrank(rows, min(_STRONG, count, width))
        rows = rows - rows @ strong @ strong.T
        if width < count:
            factor = torch.linalg.cholesky(rows.T @ rows / count + _RIDGE * torch.eye(width))
            rest = torch.cholesky_inverse(factor)
        else:
            factor = torch.linalg.cholesky(rows @ rows.T + count * _RIDGE * torch.eye(count))
            rest = torch.linalg.solve_triangular(factor, rows, upper=False)
        return cls(unit, strong, values.square() / count, rest.to(fast_dtype()))

    def __call__(self, gradient: Tensor) -> Tensor:
        if self.strong is None or self.strength is None or self.rest is None:
            return gradient
        along = gradient @ self.strong
        across = gradient.addmm(along, self.strong.T, alpha=-1).to(self.rest.dtype)
        if self.rest.shape[0] == self.rest.shape[1]:
            whitened = (across @ self.rest).float()
        else:
            whitened = across.addmm(across @ self.rest.T, self.rest, alpha=-1).float() / _RIDGE
        correction = along / (self.strength + _RIDGE) - whitened @ self.strong
        return whitened.addmm_(correction, self.strong.T)


class WhitenedDescent:
    """Momentum on whitened gradients. Each output's step is scaled as Adam scales a weight's."""

    def __init__(self, weight: Tensor, whitener: Whitener) -> None:
        self._weight, self._whitener = weight, whitener
        self._direction = torch.zeros_like(weight.flatten(1))
        self._power = torch.zeros(len(weight), 1)
        self._steps = 0
        self._start = weight.detach().clone()
        # A row that was added for the 'WM' class takes the mean of the others.
        self._unit = torch.cat([whitener.unit, whitener.unit.mean(0, keepdim=True)])[: len(weight)]

    @torch.no_grad()
    def step(self, gradient: Tensor, rate: float, pull: float) -> None:
        gradient = gradient.flatten(1)
        whitened = self._whitener(gradient)
        self._steps += 1
        self._direction.lerp_(whitened, 1 - _MOMENTUM)
        self._power.lerp_((whitened * gradient).sum(1, keepdim=True).abs(), 1 - _MEMORY)
        power = self._power / (1 - _MEMORY**self._steps)
        size = rate * self._unit / (1 - _MOMENTUM**self._steps)
        change = self._direction * (size * (power + 0.1 * power.mean() + 1e-20).rsqrt())
        self._weight.lerp_(self._start, min(pull * rate, 1))
        self._weight -= change.view(self._weight.shape)
