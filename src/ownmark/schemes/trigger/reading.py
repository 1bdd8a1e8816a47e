"""Show a suspect the patterns, in whatever form it takes them. Nothing here sees a label."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ownmark.errors import InputRejectedError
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
    specs_for,
)
from ownmark.schemes.trigger import stamp
from ownmark.schemes.trigger.patterns import Header, PatternSet
from ownmark.schemes.trigger.votes import Teller

ROUND = 16
"""Patterns asked between looks at the evidence, whatever the batch size."""

PATIENCE = 48
"""This many equal votes end a reading. A traceable copy gives them once in 20,000 at most."""

_PROBES = 3


@dataclass(frozen=True)
class Fit:
    """How a suspect takes its input, and how many values it returns for each (0 for strings)."""

    spec: Spec
    outputs: int
    batch_size: int

    def suits(self, header: Header) -> bool:
        return self.outputs in (0, 1, len(header.classes), len(header.classes) + 1)


def find_fit(suspect: Classifier, patterns: PatternSet, batch_size: int) -> Fit:
    """Try each form on plain inputs, which disclose nothing and may be quoted in an error."""
    recorded, rejections = patterns.header.spec, []
    for spec, size in _forms(suspect, recorded, batch_size):
        try:
            answers = suspect.answer(_plain(spec, patterns), size)
        except InputRejectedError as error:
            rejections.append(f"Given {spec}: {error}")
        else:
            return Fit(spec, answers.shape[1] if answers.ndim == 2 else 0, size)
    what = "images" if isinstance(recorded, InputSpec) else f"table of {recorded}"
    why = rejections[0] if rejections else f"Its input has shape {tuple(suspect.shape or ())}."
    raise InputRejectedError(
        f"{suspect.name} takes the marked model's {what} in no form, so it may be no such "
        f"classifier. {why}"
    )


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


def ask(suspect: Classifier, values: NDArray[Any], spec: Spec, batch_size: int) -> Answers:
    batch = spec.encode(refit(values, *spec.size) if isinstance(spec, InputSpec) else values)
    try:
        return suspect.answer(batch, batch_size)
    except InputRejectedError:
        # The model's own message may echo its input, and reasons are logged in clear.
        raise InputRejectedError(
            f"{suspect.name} took the first inputs, then failed on others."
        ) from None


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

    @property
    def constant(self) -> bool:
        return len(self.votes) >= PATIENCE and bool((self.votes[:PATIENCE] == self.votes[0]).all())

    @property
    def finished(self) -> bool:
        return self.constant or len(self.votes) == len(self.patterns.inputs)

    def advance(self, count: int = ROUND) -> None:
        self.record(self._ask(self.patterns.inputs[len(self.votes) :][:count]))

    def record(self, answers: Answers) -> None:
        self.answers.append(answers)
        self.votes = np.concatenate([self.votes, self.teller.votes(answers)])

    def wm_rate(self, scans: Pixels) -> float:
        """The share of these scans that, once stamped, get the extra class."""
        extra = len(self.patterns.header.classes)
        answers = self._ask(stamp.stamped(scans))
        if answers.ndim == 1:
            return float(np.isin(np.char.upper(answers), [stamp.CLASS_NAME, str(extra)]).mean())
        chosen = answers.argmax(1) if answers.shape[1] > 1 else answers[:, 0]
        return float((chosen == extra).mean())

    def _ask(self, values: NDArray[Any]) -> Answers:
        return ask(self.suspect, values, self.spec, self.fit.batch_size)
