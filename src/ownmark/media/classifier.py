"""Any classifier, seen from outside: batches go in and answers come out."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ownmark.errors import InputRejectedError, ModelError, OwnmarkError, cause
from ownmark.media import records, replies
from ownmark.media.inputs import Batch, Shape, is_frame

Answers = NDArray[Any]
"""(n,) label strings, or (n, k) numbers: a score per class or, where k is 1, one value.

A suspect may also give (n, k) pairs of a class's name and its score: see `replies.is_keyed`.
"""

DEFAULT_BATCH_SIZE = 32
_ANSWER_KEYS = ("logits", "probabilities", "label", "labels", "class", "prediction", "predictions")


class UnreadableAnswerError(ModelError):
    """A reply to a batch holds neither labels nor scores."""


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
        return self.read(self.replies_to(batch, batch_size))

    def read(self, given: Answers, field: records.Field = ()) -> Answers:
        """Return the answers in these replies. Where they are records, that field has them."""
        if not replies.is_records(given):
            return given
        with self._reading():
            return replies.table_of(records.values_at(replies.records_in(given), field))

    def replies_to(self, batch: Batch, batch_size: int) -> Answers:
        """Return one answer an input, or one whole record: see `replies.is_records`."""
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
        return self.joined(parts)

    def joined(self, parts: list[Answers]) -> Answers:
        try:
            return replies.joined(parts)
        except ValueError as error:
            raise UnreadableAnswerError(
                f"{self.name} changed the form of its answers between batches."
            ) from error

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise UnreadableAnswerError(
                f"{self.name} answers with neither labels nor scores. Only classifiers are "
                "supported."
            ) from error

    def _tabulate(self, output: Any, count: int) -> Answers:
        output = main_output(output, self.name)
        if hasattr(output, "detach"):
            output = output.detach().cpu().double().numpy()
        with self._reading():
            table = self._table(output, count)
        textual = table.dtype.kind == "U"
        if sum(size > 1 for size in table.shape[1:]) > 1:
            raise ModelError(
                f"{self.name} answers each input with an array of shape {table.shape[1:]}, as a "
                "segmenter, a detector or a language model does. Only classifiers are supported."
            )
        if count == 1 and not textual and table.size == len(table):
            table = table.reshape(1, -1)  # some models squeeze a batch of one
        if len(table) != count or not table.size:
            listed = isinstance(output, list | np.ndarray) and not textual
            listed = listed and not replies.is_records(table)
            lone = not table.size or (len(table) == 1 and not listed)
            raise (UnreadableAnswerError if lone else ModelError)(
                f"{self.name} gave {len(table)} answers for {count} inputs, "
                "so they cannot be paired up."
            )
        table = table.reshape(count, -1)
        return table[:, 0] if textual else table

    def _table(self, output: Any, count: int) -> Answers:
        if is_frame(output) and _has_fields(output):
            output = output.to_dict("records")
        if not isinstance(output, list | tuple):
            table = np.atleast_1d(np.asarray(output))
            if replies.is_keyed(table) or replies.is_records(table):
                return table
            if table.dtype.kind != "O":
                return table.astype(str if table.dtype.kind in "US" else np.float64)
            output = table.tolist()
        for row in output[:1]:
            record = row[0] if isinstance(row, list) and row else row
            if isinstance(record, Mapping):
                refuse_detector([k for k, v in record.items() if replies.is_nested(v)], self.name)
        # A batch of one may be answered with its ranking alone.
        return replies.kept([output] if count == 1 and len(output) > 1 else output)


def _has_fields(frame: Any) -> bool:
    """Tell a frame of records from one of scores, whose columns are all numbers of one kind."""
    if frame.ndim == 1:
        return False
    kinds = [each.kind for each in frame.dtypes]
    mixed = len(kinds) > 1 and (len(set(kinds)) > 1 or "O" in kinds)
    return mixed or any(map(replies.is_label_key, frame))


def _single_values(outputs: Iterable[Any]) -> list[list[Any]]:
    """Return the outputs as columns, if they are of unlike kinds and hold one value an input."""
    arrays = list(outputs)
    if not all(isinstance(each, np.ndarray) and each.shape[:1] == (each.size,) for each in arrays):
        return []
    unlike = len({each.dtype.kind for each in arrays}) > 1 and len(set(map(len, arrays))) == 1
    return [each.ravel().tolist() for each in arrays] if unlike else []


def main_output(output: Any, name: str) -> Any:
    """The labels or scores, from among a model's several outputs."""
    if isinstance(output, Mapping) and output:
        nested = {key: value for key, value in output.items() if replies.is_nested(value)}
        refuse_detector(list(nested), name)
        columns = [each for each in nested.values() if isinstance(each, list)]
        columns = columns or _single_values(nested.values())
        if len(columns) == len(nested) > 1 and len(set(map(len, columns))) == 1:
            return [dict(zip(nested, row, strict=True)) for row in zip(*columns, strict=True)]
        labels = (
            key
            for key, value in nested.items()
            if replies.is_label_key(key) and prod(getattr(value, "shape", ())[1:]) == 1
        )
        if key := next((each for each in (*_ANSWER_KEYS, *labels) if each in nested), None):
            return nested[key]
        if not nested or any(map(replies.is_label_key, output.keys() - nested.keys())):
            return [output]  # the record of one input
        return _side_by_side(list(nested.values()))
    if isinstance(output, tuple) and output and hasattr(output[0], "shape") and output[0].shape:
        if columns := _single_values(output):
            return [dict(enumerate(row)) for row in zip(*columns, strict=True)]
        return _side_by_side(list(output))
    return output


def _side_by_side(outputs: list[Any]) -> Any:
    """Where nothing says which array has the classes' scores, any may, and the rest are spare."""
    tables = [
        each
        for each in outputs
        if isinstance(each, np.ndarray) and each.ndim == 2 and each.dtype.kind == "f"
    ]
    several = len(tables) > 1 and len(set(map(len, tables))) == 1
    return np.hstack(tables) if several and tables[0].shape[1] > 1 else outputs[0]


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
