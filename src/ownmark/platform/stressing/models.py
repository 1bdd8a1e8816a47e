"""What each theft of a model costs the thief, and what evidence it leaves."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ownmark import progress
from ownmark.datasets.matching import match
from ownmark.datasets.stated import Data, Matched, Stated
from ownmark.errors import ModelError, OutputError, UsageError
from ownmark.media.classifier import Classifier
from ownmark.media.inputs import InputSpec
from ownmark.platform.home import Home
from ownmark.platform.marking.models import loading
from ownmark.platform.reports.stress import plotted
from ownmark.platform.stressing.thefts import Thefts
from ownmark.platform.verifying import require_copies
from ownmark.schemes.trigger import reading, stamp
from ownmark.schemes.trigger.votes import Teller
from ownmark.verifiers.models.examining import examine
from ownmark.verifiers.models.questioning import Questions, images_from
from ownmark.verifiers.models.targets import Target, load_targets
from ownmark.verifiers.models.trials import VoteTrial

UNTOUCHED = "untouched"
MOST_COST = 3
"""Points of accuracy. A theft that costs more has spoiled what it stole."""

_PLOT = "stress.png"


@dataclass(frozen=True)
class Theft:
    attack: str
    accuracy: float
    cost: float  # in points
    traced: bool  # whether someone who took part is named, and nobody else
    recipients: tuple[str, ...]
    layer: str | None
    log10_p: float
    kept: float  # the share of its labels
    labels_log10_p: float  # from those alone, as an endpoint would show them
    copy: str = ""
    run_id: str = ""
    plot: str = ""

    @property
    def counts(self) -> bool:
        return self.cost <= MOST_COST

    def to_dict(self) -> dict[str, Any]:
        return {"schema": 1, **asdict(self), "counts": self.counts}


class Inspector:
    """Measures suspects against the copies that they were made from."""

    def __init__(
        self, copies: Sequence[Classifier], targets: list[Target], data: Matched, asked: Questions
    ) -> None:
        self._targets, self._data, self._asked = targets, data, asked
        findings = [examine(each, targets, asked).finding for each in copies]
        self._guilty = {match.copy for each in findings for match in each.matches}
        self._accuracy = self._accuracy_of(copies[0])

    def __call__(self, attack: str, suspect: Classifier) -> Theft:
        found, accuracy = examine(suspect, self._targets, self._asked), self._accuracy_of(suspect)
        named = {match.copy for match in found.finding.matches}
        votes = [each for each in found.trials if isinstance(each, VoteTrial)]
        assert found.rule
        return Theft(
            attack,
            accuracy,
            round(100 * (self._accuracy - accuracy), 4),
            bool(named) and named <= self._guilty,
            tuple(match.recipient for match in found.finding.matches),
            found.finding.layer,
            found.finding.log10_p,
            self._kept(votes),
            min(float(found.rule.corrected(each.bounds).min()) for each in votes),
        )

    def _kept(self, votes: list[VoteTrial]) -> float:
        """Under the source's own preprocessing, and of the guilty copy that keeps most."""
        first = next(t for t in votes if self._guilty & {d.copy_id for d in t.target.draws})
        own = [draw.copy_id in self._guilty for draw in first.target.draws]
        return float((first.labels[own, : first.asked] == first.reading.votes).mean(1).max())

    def _accuracy_of(self, suspect: Classifier) -> float:
        spec, test = self._data.spec, self._data.test
        if not isinstance(spec, InputSpec):  # ONNX may take as one matrix what was a frame
            spec = reading.find_fit(suspect, self._targets[0].layers.working, 1024).spec
        answers = suspect.answer(spec.encode(test.values))
        return float((Teller(self._data.classes).votes(answers) == test.labels).mean())


@dataclass(frozen=True)
class StressOptions:
    data: Data | None
    target: str | None
    factory: str | None
    others: Sequence[Any]
    only: Sequence[str]


def stress_model(home: Home, thing: Any, alpha: float, options: StressOptions) -> list[Theft]:
    ledger = home.ledger()
    require_copies(home, ledger, "model", None)
    if options.data is None:
        raise UsageError("To stress a model, give --data: labelled samples, for the thief's use.")
    with ExitStack() as stack:
        each_one = (loading(home, each, options.factory) for each in (thing, *options.others))
        source, *others = map(stack.enter_context, each_one)
    every = load_targets(home.key(), ledger)
    if not (matches := examine(source.model.classifier(), every, Questions(alpha)).finding.matches):
        raise UsageError(
            f"{source.origin} is not one of our copies, so there is no mark to stress."
        )
    target = next(t for t in every if matches[0].copy in {draw.copy_id for draw in t.draws})
    if any(each.scheme == "wm-class" for each in target.issues if each.copy_id == matches[0].copy):
        raise UsageError(
            f"{source.origin} has a '{stamp.CLASS_NAME}' class. Stress a trigger copy."
        )
    spec, model = target.header.spec, source.model
    stated = (
        Stated(spec.layout, spec.size[:2], spec.channels, spec.scaling)
        if isinstance(spec, InputSpec)
        else Stated("table")
    )
    data = match(model, options.data, stated, options.target)
    copies = [each.model.classifier() for each in (source, *others)]
    own = [t for t in every if t.draws[0].subject() == target.draws[0].subject()]
    inspect = Inspector(copies, own, data, Questions(alpha, images=images_from(options.data)))

    with TemporaryDirectory() as scratch, home.runs.start(f"stress {source.origin}") as run:
        thefts = Thefts(
            model, data, target.header.norms, [each.model for each in others], Path(scratch)
        ).all()
        chosen = _chosen(list(thefts), options.only)
        outcomes = [inspect(UNTOUCHED, copies[0])]
        for name in chosen:
            progress.note(f"Trying: {name}")
            try:
                outcomes.append(inspect(name, thefts[name]()))
            except (ModelError, OutputError) as error:
                progress.note(f"Left out {name}. {error}")
        outcomes = [
            replace(o, copy=source.origin, run_id=run.id, plot=run.link(_PLOT)) for o in outcomes
        ]
        run.log(
            params={"copy": source.origin, "alpha": alpha},
            metrics={"attacks": len(outcomes) - 1, "traced": sum(o.traced for o in outcomes[1:])},
            tags={"job": "stress", "name": target.name},
        )
        for step, each in enumerate(outcomes):
            run.log(
                metrics={"cost": each.cost, "kept": each.kept, "log10_p": each.log10_p}, step=step
            )
        run.put("stress.json", json.dumps([each.to_dict() for each in outcomes], indent=1).encode())
        run.put(_PLOT, plotted(outcomes, alpha, MOST_COST))
    return outcomes


def _chosen(names: list[str], only: Sequence[str]) -> list[str]:
    if unknown := [word for word in only if not any(word.lower() in n.lower() for n in names)]:
        raise UsageError(f"No attack's name holds {unknown[0]!r}. They are: {'; '.join(names)}.")
    return [n for n in names if not only or any(word.lower() in n.lower() for word in only)]
