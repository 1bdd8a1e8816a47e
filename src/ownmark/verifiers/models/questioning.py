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
from ownmark.verifiers.models.pairings import PAIRINGS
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
    has_later_copies: Callable[[str], bool] = lambda _: False  # of a copy, by its id


def images_from(data: Any) -> Images | None:
    """Nothing is read until a test needs it."""
    if data is None:
        return None
    from ownmark.datasets import matching

    return lambda spec, held_out, most: matching.images_of(data, spec, held_out=held_out, most=most)


@dataclass(frozen=True)
class Plan:
    trials: list[VoteTrial]
    notes: tuple[str, ...]  # on each source of which the suspect cannot be a whole copy
    rejection: InputRejectedError | None  # if it takes the input of none
    doubt: str | None  # why a source that it could be a copy of is not asked about


def plan(suspect: Classifier, targets: Sequence[Target], asked: Questions) -> Plan:
    """Find how the suspect takes each source's input. No pattern is sent yet."""
    fits: dict[tuple[str, str, Spec], reader.Fit | InputRejectedError] = {}
    taken, notes, rejections = [], [], []
    for target in targets:
        if asked.reserve and not target.layers.reserve:
            continue
        if (source := (target.name, target.draws[0].source, target.header.spec)) not in fits:
            try:
                fits[source] = reader.find_fit(suspect, target.layers.working, asked.batch_size)
            except InputRejectedError as error:
                fits[source] = error
        if isinstance(fit := fits[source], InputRejectedError):
            rejections.append(fit)
            notes.append(f"Not tested against {target.name}, whose input it does not take.")
            continue
        taken.append((target, fit))
        if fit.has_too_few_outputs(target.header):
            notes.append(
                f"It cannot be a whole copy of {target.name}, which has "
                f"{len(target.header.classes)} classes: the suspect has {fit.outputs} outputs."
            )
    taken, doubt = _disclosable(suspect, taken, asked.named) if suspect.remote else (taken, None)
    trials = [each for target, fit in taken for each in _trials(suspect, target, fit, asked)]
    rejection = rejections[0] if rejections and len(rejections) == len(targets) else None
    return Plan(trials, tuple(dict.fromkeys(notes)), rejection, doubt)


def _disclosable(
    suspect: Classifier, taken: list[tuple[Target, reader.Fit]], named: bool
) -> tuple[list[tuple[Target, reader.Fit]], str | None]:
    """Queries disclose patterns, so an endpoint gets those of one name: the one that fits best."""
    if any(fit.unreadable for _, fit in taken):
        return [], (
            "No label or score can be found in its reply to a plain input, so it was sent no "
            "pattern. If it is a model's endpoint, give the path to its answers as --answer."
        )
    if named:
        return taken, None
    exact, spare, fewer = set[str](), set[str](), set[str]()
    for target, fit in taken:
        if fit.has_too_few_outputs(target.header):
            fewer.add(target.name)
        else:
            (spare if fit.outputs > len(target.header.classes) + 1 else exact).add(target.name)
    if len(likeliest := exact or spare) > 1:
        raise UsageError(
            f"{suspect.name} could be any of {', '.join(sorted(likeliest))}, and queries disclose "
            "a model's patterns. Choose one with --name."
        )
    chosen, doubt = likeliest or (fewer if len(fewer) == 1 else set()), None
    if left := sorted(spare - chosen):
        doubt = (
            f"It could also be a copy of {' or '.join(left)} with spare outputs. Queries disclose "
            "a model's patterns, so that is tested only if you choose it with --name."
        )
    return [(target, fit) for target, fit in taken if target.name in chosen], doubt


def _trials(
    suspect: Classifier, target: Target, fit: reader.Fit, asked: Questions
) -> Iterator[VoteTrial]:
    patterns = target.layers.reserve if asked.reserve else target.layers.working
    assert patterns
    labels, sequential = tried.labels_of(target, patterns), suspect.remote and asked.early_stop
    for spec in reader.specs(suspect, target.header, fit):
        reading = reader.Reading(suspect, patterns, spec, fit)
        yield VoteTrial(
            target, "reserve" if asked.reserve else "triggers", reading, labels, sequential
        )


def candidates(target: Target, forms: int) -> int:
    """Count every copy under every layer, where the patterns are read in so many forms."""
    parts = target.header.parts
    readings = forms * (1 + ("reserve" in parts))
    return len(target.draws) * (readings * PAIRINGS + len(parts.keys() - {"reserve"}))


def _accuses(trial: Trial, rule: Rule) -> bool:
    return rule.accuses(rule.corrected(trial.bounds).min())


def question(trials: list[VoteTrial], rule: Rule, asked: Questions) -> None:
    if trials and trials[0].sequential:
        _question_in_turns(trials, rule, asked)
        return
    settled: set[int] = set()
    for trial in progress.track(trials, "Querying"):
        while id(trial.target) not in settled and not trial.reading.finished:
            trial.advance()
        if _accuses(trial, rule):
            settled.add(id(trial.target))


def _question_in_turns(trials: list[VoteTrial], rule: Rule, asked: Questions) -> None:
    """Each trial's bound holds at any stop, so they may take turns in any order."""
    rounds, waiting = sum(len(each.labels[0]) // reader.ROUND + 1 for each in trials), trials
    for _ in progress.track(range(rounds), "Querying"):
        if not (waiting := [each for each in waiting if not each.reading.finished]):
            return
        trial = min(waiting, key=lambda each: (not each.promising, each.asked))
        trial.advance()
        if _accuses(trial, rule):
            if not asked.has_later_copies(trial.target.draws[trial.bounds.argmin()].copy_id):
                return
            # A copy that was made from this one holds its mark too, and may be the one that leaked.
            waiting = [each for each in waiting if each.target is not trial.target]


def further(
    suspect: Classifier, target: Target, votes: list[VoteTrial], rule: Rule, asked: Questions
) -> Iterator[SoftTrial]:
    """The layers that outlast the labels. Real images are shown only while nobody is named."""
    named = [each for each in votes if _accuses(each, rule)]
    if any(each.tally()[0] >= _WHOLE * each.asked for each in named):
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
        and not fit.has_too_few_outputs(target.header)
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
        return reader.ask(suspect, images[:count], form, fit, len(target.header.classes))

    # The preprocessing under which it is most like the source: a choice that sees no test bit.
    forms = [each.reading.spec for each in votes]
    likeness = [layer.likeness(answers(form, _TASTE), rows[:_TASTE]) for form in forms]
    if not max(likeness):
        return None
    return tried.of_scores(target, answers(forms[int(np.argmax(likeness))], len(rows)), rows)
