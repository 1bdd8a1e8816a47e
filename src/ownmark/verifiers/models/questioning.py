"""Put each layer's questions to a suspect model, and no more than are needed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ownmark import progress
from ownmark.datasets.stated import MAX_TRAINING
from ownmark.errors import InputRejectedError, ModelError, QueryError, UsageError
from ownmark.media.classifier import DEFAULT_BATCH_SIZE, Classifier
from ownmark.media.images import as_bytes
from ownmark.media.inputs import InputSpec, Spec
from ownmark.schemes.trigger import reading as reader
from ownmark.schemes.trigger import scores
from ownmark.significance import DEFAULT_ALPHA, Rule
from ownmark.verifiers.models import trials as tried
from ownmark.verifiers.models.targets import Target
from ownmark.verifiers.models.trials import SoftTrial, Trial, VoteTrial

_WHOLE = 0.9  # a copy with this share of its labels leaves no room for another
_TASTE = 32

Images = Callable[[InputSpec, bool, int], NDArray[Any]]
"""The user's real images: held out or not, and at most so many."""


@dataclass(frozen=True)
class Questions:
    alpha: float = DEFAULT_ALPHA
    batch_size: int = DEFAULT_BATCH_SIZE
    early_stop: bool = True
    named: bool = False  # whether the user chose the targets
    wm: bool = False
    reserve: bool = False  # whether the reserve is asked, in place of the working set
    images: Images | None = None
    audited: bool = False  # whether the images come from somebody who knows the test bits


def images_from(data: Any) -> Images | None:
    """Nothing is read until a test needs it."""
    if data is None:
        return None
    from ownmark.datasets import matching

    return lambda spec, held_out, most: matching.images_of(data, spec, held_out=held_out, most=most)


def plan(
    suspect: Classifier, targets: Sequence[Target], asked: Questions
) -> tuple[list[VoteTrial], tuple[str, ...], InputRejectedError | None]:
    """The trials, why any target gets none, and why if all refuse. No pattern is sent yet."""
    trials, untested, rejections = [], [], []
    for target in targets:
        header, layers = target.header, target.layers
        if not (patterns := layers.reserve if asked.reserve else layers.working):
            continue
        try:
            fit = reader.find_fit(suspect, layers.working, asked.batch_size)
        except InputRejectedError as error:
            rejections.append(error)
            untested.append(f"Not tested against {target.name}, whose input it does not take.")
            continue
        if not fit.suits(header):
            untested.append(
                f"Not tested against {target.name}, which has {len(header.classes)} classes: "
                f"the suspect has {fit.outputs} outputs."
            )
            continue
        labels, sequential = tried.labels_of(target, patterns), suspect.remote and asked.early_stop
        for spec in reader.specs(suspect, header, fit):
            reading = reader.Reading(suspect, patterns, spec, fit)
            trials.append(
                VoteTrial(
                    target, "reserve" if asked.reserve else "triggers", reading, labels, sequential
                )
            )
    names = sorted({trial.target.name for trial in trials})
    if suspect.remote and len(names) > 1:
        raise UsageError(
            f"{suspect.name} could be any of {', '.join(names)}, and queries disclose a model's "
            "patterns. Choose one with --name."
        )
    return (
        trials,
        tuple(dict.fromkeys(untested)),
        rejections[0] if rejections and len(rejections) == len(targets) else None,
    )


def candidates(target: Target, forms: int) -> int:
    """Count every copy under every layer, where the patterns are read in so many forms."""
    parts = target.header.parts
    readings = forms * (1 + ("reserve" in parts))
    return len(target.draws) * (readings * tried.PAIRINGS + len(parts.keys() - {"reserve"}))


def _accuses(trial: Trial, rule: Rule) -> bool:
    return rule.accuses(rule.corrected(trial.bounds).min())


def question(trials: list[VoteTrial], rule: Rule) -> None:
    if trials and trials[0].sequential:
        # Each trial's bound holds at any stop, so they may take turns in any order.
        rounds = sum(len(trial.labels[0]) // reader.ROUND + 1 for trial in trials)
        for _ in progress.track(range(rounds), "Querying"):
            waiting = [trial for trial in trials if not trial.reading.finished]
            if not waiting or any(_accuses(each, rule) for each in trials):
                return
            min(waiting, key=lambda trial: (not trial.promising, trial.asked)).advance()
        return
    for trial in progress.track(trials, "Querying"):
        if not any(_accuses(other, rule) for other in trials if other.target is trial.target):
            while not trial.reading.finished:
                trial.advance()


def further(
    suspect: Classifier, target: Target, votes: list[VoteTrial], rule: Rule, asked: Questions
) -> Iterator[SoftTrial]:
    """The layers that outlast the labels. Real images are shown only while nobody is named."""
    named = [each for each in votes if _accuses(each, rule)]
    if any(each.hits() >= _WHOLE * each.asked for each in named):
        return
    trial = None
    if suspect.weights and (layer := target.layers.weights):
        try:
            trial = tried.of_weights(target, layer.read(suspect.weights()))
        except ModelError as error:
            raise QueryError(str(error)) from error
        yield from filter(None, [trial])
    if votes and not (named or (trial and _accuses(trial, rule))):
        yield from filter(None, [_on_real_images(suspect, target, votes, asked)])


def _on_real_images(
    suspect: Classifier, target: Target, votes: list[VoteTrial], asked: Questions
) -> SoftTrial | None:
    spec, fit = target.header.spec, votes[0].reading.fit
    if not (
        asked.images
        and fit.outputs
        and isinstance(spec, InputSpec)
        and (layer := target.layers.scores)
    ):
        return None
    images = asked.images(spec, False, max(layer.images, MAX_TRAINING))
    places = layer.places(images)
    if len(rows := np.flatnonzero(places >= 0)) < scores.MIN_IMAGES:
        return None
    images = as_bytes(images[places[rows]])
    if asked.audited and not layer.is_of(images):  # picking or retouching them could steer it
        raise UsageError("--data does not hold all the images that the model was marked with.")

    def answers(form: Spec, count: int) -> NDArray[Any]:
        return reader.ask(suspect, images[:count], form, fit.batch_size)

    # The preprocessing under which it is most like the source: a choice that sees no test bit.
    forms = [each.reading.spec for each in votes]
    likeness = [layer.likeness(answers(form, _TASTE), rows[:_TASTE]) for form in forms]
    if not max(likeness):
        return None
    return tried.of_scores(target, answers(forms[int(np.argmax(likeness))], len(rows)), rows)
