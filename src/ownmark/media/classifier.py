"""Any classifier, seen from outside: batches go in and answers come out."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ownmark.errors import InputRejectedError, ModelError, OwnmarkError, cause
from ownmark.media.inputs import Batch, Shape, is_frame

Answers = NDArray[Any]
"""(n,) label strings, or (n, k) numbers: a score per class or, where k is 1, one value."""

DEFAULT_BATCH_SIZE = 32
_ANSWER_KEYS = ("logits", "probabilities", "label", "labels", "class", "prediction", "predictions")
_SCORE_KEYS = ("score", "confidence")


@dataclass(frozen=True)
class Classifier:
    name: str
    predict: Callable[[Batch], Any]
    shape: Shape | None = None
    remote: bool = False
    columns: tuple[str, ...] | None = None  # if it takes a frame, and says which
    takes_files: bool = False  # if so, it scales its own pixels
    single: bool = False  # whether it takes one input at a time
    weights: Callable[[], Iterable[NDArray[Any]]] | None = None  # its matrices, if they can be seen

    def answer(self, batch: Batch, batch_size: int = DEFAULT_BATCH_SIZE) -> Answers:
        """Exactly one answer an input, in order."""
        fixed = self.shape[0] if self.shape else None
        step = 1 if self.single else fixed or batch_size
        parts = []
        for start in range(0, len(batch), step):
            part = batch[start : start + step]
            rows = np.arange(fixed or len(part)) % len(part)
            sent = (
                part.iloc[rows].reset_index(drop=True) if is_frame(part) else part[rows]
            )  # a copy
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
        if isinstance(output, list):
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
                f"{self.name} answers each input with an array of shape {table.shape[1:]}, as a "
                "segmenter, a detector or a language model does. Only classifiers are supported."
            )
        if count == 1 and table.ndim == 1 and not textual:
            table = table[None]  # some models squeeze a batch of one
        if len(table) != count or not table.size:
            raise ModelError(
                f"{self.name} gave {len(table)} answers for {count} inputs, "
                "so they cannot be paired up."
            )
        table = table.reshape(count, -1)
        return table[:, 0] if textual else table

    def _row(self, row: Any) -> Any:
        if isinstance(row, list) and row and isinstance(row[0], Mapping):  # labels, with scores
            row = max(row, key=lambda each: next((each[k] for k in _SCORE_KEYS if k in each), 0))
        if not isinstance(row, Mapping):
            return row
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


def are_probabilities(scores: Answers) -> bool:
    normalised = scores.shape[1] == 1 or np.allclose(scores.sum(1), 1, atol=1e-2)
    return bool(normalised and scores.min() >= 0 and scores.max() <= 1)


def logits(scores: Answers, from_probabilities: bool) -> Answers:
    """(n, classes), up to a constant in each row. One column means two classes."""
    if scores.shape[1] == 1:
        scores = np.hstack([1 - scores if from_probabilities else 0 * scores, scores])
    return np.log(scores + 1e-30) if from_probabilities else scores


def softmax(values: Answers) -> Answers:
    odds = np.exp(values - values.max(-1, keepdims=True))
    return np.asarray(odds / odds.sum(-1, keepdims=True))


def centred(values: Answers) -> Answers:
    return np.asarray(values - values.mean(1, keepdims=True))


def by_scores(gradient: Answers, scores: Answers, from_probabilities: bool) -> Answers:
    """Carry a gradient by `logits(scores)` back to the scores."""
    if not from_probabilities:
        return gradient[:, -scores.shape[1] :]
    gradient = gradient / np.exp(logits(scores, True))
    return np.diff(gradient) if scores.shape[1] == 1 else gradient


def probabilities(answers: Answers) -> NDArray[np.float64]:
    """(n, classes) from logits, log-probabilities or probabilities; one column means two."""
    return softmax(logits(answers, are_probabilities(answers)))
