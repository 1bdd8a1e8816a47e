"""What Ownmark asks of a framework. Only NumPy arrays and data frames cross this line."""

import hashlib
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from ownmark.errors import ModelError, OutputError, OwnmarkError, cause
from ownmark.media.classifier import Classifier
from ownmark.media.inputs import Batch

Array = NDArray[np.float32]

MLFLOW = "models:/"
"""In place of a suffix, for an MLflow model folder."""

ALIKE = 0.9
"""The cosine of two matrices, which is near 0 unless one came from the other."""


@dataclass(frozen=True)
class Model(ABC):
    native: Any  # as its framework has it
    name: str
    classes: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()  # what a copy lacks of its source

    SUFFIXES: ClassVar[tuple[str, ...]]
    """What it can be written as. The empty one is a folder."""

    labelled: ClassVar[bool] = False
    """Whether its classes are the very labels that it was fitted to."""

    @abstractmethod
    def classifier(self) -> Classifier: ...

    @abstractmethod
    def clone(self) -> Self:
        """A copy that shares nothing with this one."""

    @abstractmethod
    def digest(self) -> str:
        """Of what it has learned, so that a model is one source whichever way it was stored."""

    @abstractmethod
    def _write(self, path: Path, suffix: str, blank: Batch) -> None: ...

    def save(self, path: Path, blank: Batch, suffix: str | None = None) -> None:
        """`blank` is two inputs that show nothing real. A format may keep them as its example."""
        suffix = path.suffix.lower() if suffix is None else suffix
        try:
            with warnings.catch_warnings(action="ignore"):
                self._write(path, suffix, blank)
        except OwnmarkError:
            raise
        except Exception as error:  # exporters fail in many ways on unusual code
            form = {MLFLOW: "an MLflow model", "": "a folder"}.get(suffix, suffix)
            raise OutputError(f"{self.name} cannot be saved as {form}: {cause(error)}") from error

    def for_inference(self) -> Self:
        """Itself, out of any training mode that it was saved in."""
        return self

    def cleaned(self, batch: Batch) -> Self:
        """This copy, less what it holds of its source or of the owner's machine."""
        return self

    def members(self) -> list["Model"]:
        """The classifiers inside it that could be taken out and used alone."""
        return []

    def with_weights(self, path: Path) -> Self | None:
        """This architecture around the weights in a file that it wrote, where that is needed."""
        return None

    def widened(self, head: str) -> Self:
        """With one more output, which starts out silent."""
        raise ModelError(f"Only torch models take a 'WM' class. Mark {self.name} with trigger.")


@dataclass(frozen=True)
class Layer:
    """One use of a weight matrix or kernel."""

    name: str
    plain: bool = False  # whether it is a convolution or a product whose input can be seen
    per_sample: bool = False  # whether that input is laid out sample by sample, not by token
    products: float = 0  # multiplications a sample
    padding: tuple[int, int] = (0, 0)
    dilation: tuple[int, int] = (1, 1)


@dataclass(frozen=True)
class Pass:
    scores: Array  # (n, outputs), as the model gives them or as logits
    inputs: Mapping[str, Array]  # of tapped layers: (n, channels, rows, columns) or (..., width)
    gradients: Callable[[Array, Mapping[str, Array]], dict[str, Array]]
    """From a loss's gradients by the scores and by any tapped inputs, to those by the weights."""


class Network(Model):
    """It learns by gradients. Weights are (outputs, inputs) or (outputs, inputs, rows, columns)."""

    @abstractmethod
    def weights(self, names: Collection[str] | None = None) -> dict[str, Array]:
        """Copies of these, or of all that training may change."""

    def stored(self) -> dict[str, Array]:
        """Its weights, and any other real values that it saves. `assign` takes them all."""
        return self.weights()

    @abstractmethod
    def assign(self, weights: Mapping[str, Array]) -> None: ...

    @abstractmethod
    def layers(self, batch: Batch) -> list[Layer]:
        """In the order that they run."""

    @abstractmethod
    def run(
        self,
        batch: Batch,
        taps: Collection[str] = (),
        train: Collection[str] = (),
        training: bool = False,
    ) -> Pass:
        """Gradients reach `train`. With `training`, BatchNorm updates and dropout drops."""

    def quickened(self, batch: Batch) -> Self:
        """A clone in the fastest form that still gives this batch the same scores."""
        return self.clone()

    def matrices(self) -> list[Array]:
        return [weight for weight in self.weights().values() if weight.ndim > 1]

    def digest(self) -> str:
        return digest_of(self.weights().values())


class Estimator(Model):
    """It learns only by being fitted anew."""

    @property
    @abstractmethod
    def fitted_rows(self) -> int | None:
        """How many it was fitted to, if it says."""

    @abstractmethod
    def refitted(
        self, batch: Batch, labels: NDArray[np.int64], counts: NDArray[np.int64], roomy: bool
    ) -> Self:
        """Each row counts that many times. `roomy` lifts the limits on its size."""


def cosine(first: Array, second: Array) -> float:
    if first.shape != second.shape:
        return 0
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) or 1))


def digest_of(arrays: Iterable[NDArray[Any]]) -> str:
    parts = (hashlib.sha256(np.asarray(each, np.float32).tobytes()).digest() for each in arrays)
    return hashlib.sha256(b"".join(sorted(parts))).hexdigest()
