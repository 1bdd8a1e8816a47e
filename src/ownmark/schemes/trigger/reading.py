"""Show a suspect the patterns, in whatever form it takes them. Nothing here sees a label."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ownmark.errors import InputRejectedError, QueryError
from ownmark.media import records, replies
from ownmark.media.classifier import Answers, Classifier
from ownmark.media.images import Pixels, refit
from ownmark.media.inputs import (
    CAFFE,
    COMMON_SIDES,
    SCALINGS,
    Batch,
    InputSpec,
    Spec,
    TableSpec,
    is_frame,
    specs_for,
)
from ownmark.schemes.trigger import keyed, stamp
from ownmark.schemes.trigger.patterns import Header, PatternSet
from ownmark.schemes.trigger.votes import NO_VOTE, Teller

ROUND = 16
"""Patterns asked between looks at the evidence, whatever the batch size."""

PATIENCE = 48
"""This many equal votes end a reading. A traceable copy gives them once in 20,000 at most."""

_PROBES = 3
_VALUES_AT_ONCE = 32 * 3 * 224 * 224


@dataclass(frozen=True)
class Fit:
    """How a suspect takes its input, and how many values it returns for each (0 for strings)."""

    spec: Spec
    outputs: int
    batch_size: int

    columns: tuple[str, ...] = ()  # the names of its outputs, where its scores come by class
    names: tuple[str, ...] = ()  # the labels in its answer to a plain input
    graded: bool = False  # whether that answer had more than two different scores
    unreadable: bool = False  # whether no answer could be found in that reply
    plain: Answers | None = field(default=None, compare=False)  # those replies, if they are records
    answer_field: records.Field = ()  # where in a record its answer is

    @classmethod
    def of(cls, spec: Spec, batch_size: int, probe: Answers, classes: tuple[str, ...]) -> "Fit":
        if replies.is_keyed(probe):
            columns = keyed.columns_for(probe, classes)
            names = tuple(filter(None, probe["name"][0].tolist()))
            return cls(spec, len(columns), batch_size, columns, names, _graded(probe["score"]))
        if probe.ndim == 1:
            names = () if replies.is_refusal(label := str(probe[0])) else (label,)
            return cls(spec, 0, batch_size, names=names, unreadable=label == replies.UNREADABLE)
        names = (f"{probe[0, 0] + 0:g}",) if probe.shape[1] == 1 else ()
        return cls(spec, probe.shape[1], batch_size, names=names, graded=_graded(probe))

    def has_too_few_outputs(self, header: Header) -> bool:
        return 1 < self.outputs < len(header.classes)


def _graded(scores: Answers) -> bool:
    return len(np.unique(scores[0])) > 2


def find_fit(suspect: Classifier, patterns: PatternSet, batch_size: int) -> Fit:
    """Try each form on plain inputs, which disclose nothing and may be quoted in an error."""
    recorded, rejections = patterns.header.spec, []
    for spec, size in _forms(suspect, recorded, batch_size):
        plain = _plain(spec, patterns)
        try:
            answers = suspect.read(given := suspect.replies_to(plain, size))
        except InputRejectedError as error:
            rejections.append(f"Given {spec}: {error}")
            continue
        if suspect.remote and _echoes(answers, plain):
            raise QueryError(f"{suspect.name} sends back what it is sent, so it is no classifier.")
        fit = Fit.of(spec, size, answers, patterns.header.classes)
        return replace(fit, plain=given) if replies.is_records(given) else fit
    what = "images" if isinstance(recorded, InputSpec) else f"{len(recorded.columns)} columns"
    why = rejections[0] if rejections else f"Its input has shape {tuple(suspect.shape or ())}."
    raise InputRejectedError(
        f"{suspect.name} does not accept the {what} that the marked model takes, so it could not "
        f"be tested. {why}"
    )


def _echoes(answers: Answers, sent: Batch) -> bool:
    if is_frame(sent):
        return replies.is_keyed(answers) and set(answers["name"][0]) >= set(map(str, sent))
    alike = answers.dtype.kind == "f" and answers.size == sent.size > _PROBES
    return alike and np.allclose(answers.ravel(), sent.ravel(), atol=1e-5, equal_nan=True)


def _forms(suspect: Classifier, recorded: Spec, batch_size: int) -> Iterator[tuple[Spec, int]]:
    """Likeliest first. An endpoint may take only one input at a time."""
    sizes = dict.fromkeys([batch_size, 1] if suspect.remote else [batch_size])
    if isinstance(recorded, TableSpec):
        named = recorded.layout == "frame"
        layouts = ["frame"] * bool(suspect.columns or (named and not suspect.shape))
        layouts += ["matrix"] * recorded.numeric + ["frame"] * named
        if not suspect.takes_files and (suspect.shape or [None])[-1] in (None, *recorded.shape):
            for size in sizes:
                for layout in dict.fromkeys(layouts):
                    yield recorded.model_copy(update={"layout": layout}), size
        return
    if suspect.takes_files:
        yield recorded.model_copy(update={"layout": "nhwc", "scaling": SCALINGS["byte"]}), 1
        return
    usual = [recorded] * (suspect.shape is None) + specs_for(suspect.shape, *recorded.size)
    usual = list(dict.fromkeys(each.scaled(recorded.scaling) for each in usual))
    yield from ((spec, size) for size in sizes for spec in usual)
    for side in sorted(COMMON_SIDES, key=lambda each: abs(np.log(each / recorded.height))):
        for spec in specs_for(suspect.shape, side, side, recorded.channels):
            if spec.layout in ("nchw", "nhwc") and spec.scaled(recorded.scaling) not in usual:
                yield spec.scaled(recorded.scaling), min(sizes) if side > 128 else batch_size


def _plain(spec: Spec, patterns: PatternSet) -> Batch:
    """Grey images, or a row of each column's middle value."""
    if isinstance(spec, InputSpec):
        return spec.encode(np.full((_PROBES, *spec.size), 128))
    rows = np.zeros(_PROBES, spec.dtype)
    for name, _ in spec.columns:
        rows[name] = np.sort(patterns.inputs[name])[len(patterns.inputs) // 2]
    return spec.encode(rows)


def specs(suspect: Classifier, header: Header, fit: Fit) -> list[Spec]:
    """Each value range and channel order that the suspect may want, the source's first."""
    if not (isinstance(fit.spec, InputSpec) and isinstance(header.spec, InputSpec)):
        return [fit.spec]
    scalings = [fit.spec.scaling]
    if not suspect.takes_files:
        scalings += [*SCALINGS.values(), *filter(None, [header.standardised])]
    if fit.spec.channels == header.spec.channels == 3:
        scalings += [each.reversed() for each in dict.fromkeys(scalings)]
        scalings += [CAFFE] * (not suspect.takes_files)
    return [fit.spec.scaled(scaling) for scaling in dict.fromkeys(scalings)]


def ask(suspect: Classifier, values: NDArray[Any], spec: Spec, fit: Fit, classes: int) -> Answers:
    """Return labels or columns of numbers."""
    return _answers_in(_replies_to(suspect, values, spec, fit), suspect, fit, classes)


def _replies_to(suspect: Classifier, values: NDArray[Any], spec: Spec, fit: Fit) -> Answers:
    """Large inputs are built and sent a few at a time."""
    fixed = suspect.shape[0] if suspect.shape else None
    step = fixed or min(fit.batch_size, max(_VALUES_AT_ONCE // prod(spec.shape), 1))
    parts = []
    for start in range(0, len(values), step):
        part = values[start : start + step]
        batch = spec.encode(refit(part, *spec.size) if isinstance(spec, InputSpec) else part)
        try:
            parts.append(suspect.replies_to(batch, step))
        except InputRejectedError:
            # The model's own message may echo its input, and reasons are logged in clear.
            raise InputRejectedError(
                f"{suspect.name} took the first inputs, then failed on others."
            ) from None
    return suspect.joined(parts)


def _answers_in(given: Answers, suspect: Classifier, fit: Fit, classes: int) -> Answers:
    if not replies.is_keyed(answers := suspect.read(given, fit.answer_field)):
        return answers
    if fit.columns:
        return keyed.as_columns(answers, fit.columns)
    return keyed.as_labels(answers, classes)


@dataclass
class Reading:
    """A suspect's votes under one preprocessing, in the patterns' order."""

    suspect: Classifier
    patterns: PatternSet
    spec: Spec
    fit: Fit
    votes: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    answers: list[Answers] = field(default_factory=list)  # as they came, for a transcript

    def __post_init__(self) -> None:
        self.teller = Teller(self.patterns.header.classes)
        self.undecided = False  # whether its replies are records in which nothing has varied yet
        self._replies: list[Answers] = []
        plain = [] if self.fit.plain is None else replies.records_in(self.fit.plain)
        self._noisy = records.changing_fields(plain)

    @property
    def ignored_field(self) -> str | None:
        """A field of its replies that was not read, though it could hold the answer."""
        if not any(map(replies.is_records, self._replies)):
            return None
        classes = len(self.teller.classes)
        return records.ignored_field(self._records(), self.fit.answer_field, classes, self._noisy)

    @property
    def scores(self) -> Answers | None:
        """All its answers, if each holds several numbers."""
        several = self.answers and _width(self.answers[0]) > 1
        return np.concatenate(self.answers) if several else None

    @property
    def spare_scores(self) -> Answers | None:
        """All its answers, if it has more outputs than the source has classes."""
        spare = self.answers and _width(self.answers[0]) > len(self.teller.classes)
        return np.concatenate(self.answers) if spare else None

    @property
    def constant(self) -> bool:
        """With spare outputs, any of them may be the classes', so their whole order must stay."""
        scores = self.spare_scores
        first = self.votes[:PATIENCE] if scores is None else scores[:PATIENCE].argsort(1)
        return len(first) == PATIENCE and bool((first == first[0]).all())

    def taken_by_one_output(self) -> NDArray[np.bool_]:
        """Mark the answers in which one output has everything, though its scores can be graded."""
        if (scores := self.spare_scores) is None or not self.fit.graded:
            return np.zeros(len(self.votes), bool)
        winner = np.bincount(scores.argmax(1)).argmax()
        rest = np.delete(scores, winner, 1)
        return np.asarray((rest == rest[:, :1]).all(1))

    @property
    def finished(self) -> bool:
        return self.constant or len(self.votes) == len(self.patterns.inputs)

    def advance(self, count: int = ROUND) -> None:
        inputs = self.patterns.inputs[len(self.votes) :][:count]
        self._replies.append(_replies_to(self.suspect, inputs, self.spec, self.fit))
        unread = self._replies[-1:]
        if self.undecided or (not self.answers and replies.is_records(unread[0])):
            self._choose_field()
            unread = self._replies
        for each in unread:
            self.record(_answers_in(each, self.suspect, self.fit, len(self.teller.classes)))

    def _records(self) -> list[Any]:
        return [record for each in self._replies for record in replies.records_in(each)]

    def _choose_field(self) -> None:
        """Begin the votes again. Once a field has varied, the choice stays."""
        classes, plain = self.teller.classes, self.fit.plain
        self.suspect.read(self._replies[-1])  # It refuses replies that are no classifier's.
        found = records.answer_field(
            self._records(),
            len(classes),
            lambda name: self.teller.class_of(name) is not None,
            self._noisy,
        )
        self.undecided = found is None
        self.teller, self.votes, self.answers = Teller(classes), self.votes[:0], []
        if found:
            probe = self.suspect.read(self._replies[0] if plain is None else plain, found)
            fit = Fit.of(self.fit.spec, self.fit.batch_size, probe, classes)
            self.fit = replace(fit, plain=plain, answer_field=found)

    def record(self, answers: Answers) -> None:
        width = _width(self.answers[0]) if self.answers else self.fit.outputs
        if not self.answers and width <= 1:
            width = _width(answers)
        if _width(answers) != width:  # A refusal often has another form than an answer.
            answers = np.full((len(answers), width), np.nan)
        self.answers.append(answers)
        if (column := _label_column(answers, len(self.teller.classes))) is not None:
            answers = answers[:, [column]]
        votes = self.teller.votes(answers)
        if _width(answers) > 1:  # Equal scores choose no class.
            votes[(answers == answers[:, :1]).all(1)] = NO_VOTE
        self.votes = np.concatenate([self.votes, votes])

    def wm_rate(self, scans: Pixels) -> float:
        """The share of these scans that, once stamped, get the extra class."""
        extra = len(self.patterns.header.classes)
        answers = self._ask(stamp.stamped(scans))
        if answers.ndim == 1:
            return float(np.isin(np.char.upper(answers), [stamp.CLASS_NAME, str(extra)]).mean())
        chosen = answers.argmax(1) if answers.shape[1] > 1 else answers[:, 0]
        return float((chosen == extra).mean())

    def _ask(self, values: NDArray[Any]) -> Answers:
        return ask(self.suspect, values, self.spec, self.fit, len(self.teller.classes))


def _width(answers: Answers) -> int:
    return answers.shape[1] if answers.ndim == 2 else 1


def _label_column(answers: Answers, classes: int) -> int | None:
    """Find a class's number beside its confidence, or the first of a ranking, among few scores."""
    width = _width(answers)
    if not 1 < width < max(classes, 3) or not np.isfinite(answers).all():
        return None
    if answers.min() < 0 or np.allclose(answers.sum(1), 1):
        return None
    whole = (answers % 1 == 0).all(0)
    if classes == 2:  # Two scores are as many as the classes, so more must speak for a pair.
        whole &= (answers.max(0) <= 1) & (answers.min(0)[::-1] >= 0.5)
    first, second = answers[:, 0], answers[:, 1]
    if width == 2 and whole[1] and first.min() > 0:
        # A confidence is a whole number too where it is a percentage, or always full.
        confident = first.min() >= classes > second.max() or np.ptp(first) == 0
        if not whole[0] or (confident and np.ptp(second) > 0):
            return 1
    return 0 if whole[0] else None
