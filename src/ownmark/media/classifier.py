"""Any image classifier, seen from outside: batches go in and answers come out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ownmark.errors import InputRejectedError, ModelError, OwnmarkError, cause
from ownmark.media.inputs import Batch, Shape

Answers = NDArray[Any]
"""(n,) label strings, or (n, k) numbers: a score per class or, where k is 1, one value."""

DEFAULT_BATCH_SIZE = 32
_ANSWER_KEYS = ("logits", "probabilities", "label", "labels", "class", "prediction", "predictions")


@dataclass(frozen=True)
class Classifier:
    name: str
    predict: Callable[[Batch], Any]
    shape: Shape | None = None
    remote: bool = False

    def answer(self, batch: Batch, batch_size: int = DEFAULT_BATCH_SIZE) -> Answers:
        """Exactly one answer an image, in order."""
        fixed = self.shape[0] if self.shape else None
        step = fixed or batch_size
        parts = []
        for start in range(0, len(batch), step):
            part = batch[start : start + step]
            sent = np.resize(part, (fixed or len(part), *part.shape[1:]))  # always a copy
            try:
                output = self.predict(sent)
            except OwnmarkError:
                raise
            except Exception as error:  # the model is somebody else's code
                raise InputRejectedError(f"{self.name} failed: {cause(error)}") from error
            parts.append(self._tabulate(output, len(sent))[: len(part)])
        if len({part.shape[1:] for part in parts}) > 1:
            raise ModelError(f"{self.name} changed the form of its answers between batches.")
        return np.concatenate(parts)

    def _tabulate(self, output: Any, count: int) -> Answers:
        output = main_output(output, self.name)
        if isinstance(output, list) and output and isinstance(output[0], Mapping):
            output = [self._row(row) for row in output]
        if hasattr(output, "detach"):
            output = output.detach().cpu().double()
            output = output.numpy()
        try:
            table = np.atleast_1d(np.asarray(output))
            textual = table.dtype.kind in "US" or any(isinstance(v, str) for v in table.flat[:1])
            table = table.astype(str if textual else np.float64)
        except (TypeError, ValueError) as error:
            raise ModelError(f"{self.name} answers with neither labels nor scores.") from error
        if sum(size > 1 for size in table.shape[1:]) > 1:
            raise ModelError(
                f"{self.name} answers each image with an array of shape {table.shape[1:]}, as a "
                "segmenter, a detector or a language model does. Only classifiers are supported."
            )
        if count == 1 and table.ndim == 1 and not textual:
            table = table[None]  # some models squeeze a batch of one
        if len(table) != count or not table.size:
            raise ModelError(
                f"{self.name} gave {len(table)} answers for {count} images, "
                "so they cannot be paired up."
            )
        table = table.reshape(count, -1)
        return table[:, 0] if textual else table

    def _row(self, row: Mapping[str, Any]) -> Any:
        refuse_detector(list(row), self.name)
        return next((row[key] for key in _ANSWER_KEYS if key in row), list(row.values()))


def main_output(output: Any, name: str) -> Any:
    """The labels or scores, from among a model's several outputs."""
    if isinstance(output, Mapping) and output:
        refuse_detector(list(output), name)
        return next((output[k] for k in _ANSWER_KEYS if k in output), next(iter(output.values())))
    if isinstance(output, tuple) and output and hasattr(output[0], "shape") and output[0].shape:
        return output[0]
    return output


def refuse_detector(outputs: list[str], name: str) -> None:
    if any(word in str(output).lower() for output in outputs for word in ("box", "mask")):
        raise ModelError(
            f"{name} returns {', '.join(map(str, outputs))}, as a detector or a segmenter does. "
            "Only classifiers are supported."
        )


def probabilities(answers: Answers) -> NDArray[np.float64]:
    """(n, classes) from logits, log-probabilities or probabilities; one column means two."""
    bounded = answers.min() >= 0 and answers.max() <= 1
    if answers.shape[1] == 1:
        answers = np.hstack([1 - answers, answers] if bounded else [0 * answers, answers])
    if bounded and np.allclose(answers.sum(1), 1, atol=1e-2):
        return answers
    odds = np.exp(answers - answers.max(1, keepdims=True))
    return np.asarray(odds / odds.sum(1, keepdims=True))
