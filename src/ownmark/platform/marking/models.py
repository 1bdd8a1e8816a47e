"""Mark a model for each recipient."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ownmark import progress
from ownmark.datasets.matching import match
from ownmark.datasets.stated import Data, Matched, Stated
from ownmark.errors import DataError, InputRejectedError, ModelError, RefusedError, UsageError
from ownmark.keys import Key
from ownmark.media import urls
from ownmark.media.files import scratch_folder, sha256_of
from ownmark.media.images import Pixels, refit
from ownmark.media.inputs import InputSpec, Spec, TableSpec
from ownmark.media.models import live
from ownmark.media.models.base import MLFLOW, Estimator, Model, Network
from ownmark.media.sources import File
from ownmark.platform.copies import Copy, Failure
from ownmark.platform.crews import Crew
from ownmark.platform.home import Home
from ownmark.platform.marking import Order, outputs
from ownmark.platform.marking.handover import Handover
from ownmark.platform.marking.model_copies import Commission, Copier, Secrets, loaded, teacher_of
from ownmark.platform.marking.tickets import Ticket
from ownmark.platform.recipients import tidy
from ownmark.registry import draws
from ownmark.registry.ledger import Ledger
from ownmark.registry.models import split_uri
from ownmark.registry.records import Draw
from ownmark.schemes.trigger import layers, stamp
from ownmark.schemes.trigger.embedding import DEFAULT_LR, Embedder
from ownmark.verifiers import suspects
from ownmark.verifiers.models.examining import examine
from ownmark.verifiers.models.questioning import Questions
from ownmark.verifiers.models.targets import layers_of, load_targets

DEFAULT_TEMPLATE = MLFLOW + "{name}-{to}"

# Far laxer than an accusation: a faint mark in a source would be in every copy made from it.
_SOURCE_ALPHA = 1e-4
_AT_A_TIME = 8  # for a worker, which studies the source anew each time


@dataclass(frozen=True)
class Source:
    model: Model
    origin: str
    sha256: str | None
    given: Any  # a live model, or its File

    @property
    def live(self) -> bool:
        return not isinstance(self.given, File)


@dataclass(frozen=True)
class ModelOptions:
    factory: str | None
    stated: Stated
    target: str | None
    max_drop: float
    lr: float

    def __post_init__(self) -> None:
        if not 0 <= self.max_drop <= 100:
            raise UsageError(f"--max-drop is from 0 to 100 points, not {self.max_drop:g}.")
        if not 0 < self.lr <= 1:
            raise RefusedError(
                f"No mark can be learned safely at --lr {self.lr:g}. It is a share of each "
                f"layer's output, above 0 and at most 1. The default is {DEFAULT_LR}."
            )


def mark_model(
    home: Home, thing: Any, data: Data | None, options: ModelOptions, order: Order
) -> Iterator[Copy | Failure]:
    name = tidy(order.name or _default_name(thing), "name")
    with loading(home, thing, options.factory) as source:
        handover = Handover(home, order, name, source.origin, source.sha256)
        model, places = source.model, places_for(source, handover)
        yield from handover.kept
        if not places:
            return
        if data is None:
            raise UsageError("Marking a model needs samples of its classes. Add --data.")
        matched = match(model, data, options.stated, options.target)
        if not options.stated.scaling:
            progress.note(f"Found the input of {name}: {matched.spec}.")
        own = model.clone() if isinstance(model, Network) else model
        _check_markable(own, matched, order.scheme)

        ledger, key, digest = handover.ledger, home.key(), model.digest()
        handover.check_earlier(earlier_copies(key, ledger, model, matched, digest))
        teacher = teacher_of(model, matched, options.lr, order.scheme)

        def patterns(key: Key) -> list[bytes]:
            survey = teacher.survey() if isinstance(teacher, Embedder) else None
            return layers.draw(key, matched, survey)

        for first in ledger.find(Draw, name=name, source=digest)[-1:]:
            check_as_recorded(matched.spec, layers_of(key, ledger, first).working.header.spec, name)
        subject = name, "trigger", digest, list(places)
        if isinstance(model, Estimator):
            # Its rows or its thresholds show the patterns. Were they shared, one recipient could
            # ask another's service for its labels, and forge that copy.
            drawn = draws.draw_apart(key, ledger, *subject, patterns, tsa=order.tsa)
        else:
            _, drawn = draws.draw(key, ledger, *subject, patterns, tsa=order.tsa)
        limits = order.scheme, options.max_drop
        maker: Copier | Commission
        if type(order.crew) is Crew:
            maker = Copier(model, teacher, matched, *limits, source.live)
        else:
            given = source.given, source.origin, options.factory
            maker = Commission(*given, matched, *limits, options.lr)
        yield from issue(handover, maker, drawn, places, matched.spec)


def issue(
    handover: Handover,
    maker: Copier | Commission,
    drawn: list[Draw],
    places: dict[str, str],
    spec: Spec,
) -> Iterator[Copy | Failure]:
    key, distinct = handover.home.key(), {each.patterns: each for each in drawn}
    held = {n: layers_of(key, handover.ledger, each).unsealed() for n, each in distinct.items()}
    tickets = [
        Ticket(each, places[each.recipient], Secrets(held[each.patterns], each.key(key)))
        for each in drawn
    ]
    with handover.run(handover.name, input=spec) as run, scratch_folder() as scratch:
        parts = handover.order.crew.each(maker.copies, tickets, scratch, _AT_A_TIME)
        yield from handover.deliver(run, parts, len(tickets))


def places_for(source: Source, handover: Handover) -> dict[str, str]:
    path = Path(source.origin)
    folder = source.given.folder if isinstance(source.given, File) else ""
    template = os.fspath(handover.order.out or DEFAULT_TEMPLATE)
    fields = outputs.fields(folder, path.stem, path.suffix)
    return handover.plan(template, fields, source.model.SUFFIXES)


@contextmanager
def loading(home: Home, thing: Any, factory: str | None) -> Iterator[Source]:
    origin = suspects.describe(thing)
    if live.adapted(thing, origin):
        yield Source(loaded(thing, origin, factory), origin, None, thing)
        return
    if not isinstance(thing, str | os.PathLike) or urls.is_endpoint(os.fspath(thing)):
        raise UsageError(
            f"{origin} cannot be trained. Give a torch, Keras, scikit-learn or Hugging Face "
            "model, a file or an MLflow URI."
        )
    with scratch_folder() as scratch:
        file = replace(File.of(thing), path=suspects.fetch(thing, home.store, scratch))
        yield Source(loaded(file, origin, factory), origin, sha256_of(file.path), file)


def earlier_copies(key: Key, ledger: Ledger, model: Model, data: Matched, digest: str) -> list[str]:
    """The copies whose marks a source holds, and would pass on to every copy that is made of it.

    `digest` is the source's. It cannot derive from its own copies, so they are not tried.
    """
    classifier, images = model.classifier(), None
    if isinstance(data.spec, InputSpec):
        classifier = replace(classifier, shape=(None, *data.spec.shape))

        def images(spec: InputSpec, held_out: bool, most: int) -> Pixels:
            return refit((data.test if held_out else data.train).values[:most], *spec.size)

    targets = [each for each in load_targets(key, ledger) if each.draws[0].source != digest]
    parts = [classifier, *(each.classifier() for each in model.members() if targets)]
    # The members share one bound, so that having many does not get an unmarked source refused.
    alphas = [_SOURCE_ALPHA, *(_SOURCE_ALPHA / len(parts) for _ in parts[1:])]
    found: list[str] = []
    for part, alpha in zip(parts, alphas, strict=True):
        with suppress(InputRejectedError):  # It takes the input of no marked model.
            finding = examine(part, targets, Questions(alpha, images=images)).finding
            found += [each.copy for each in finding.matches]
    return list(dict.fromkeys(found))


def check_as_recorded(spec: Spec, recorded: Spec, name: str) -> None:
    """Patterns never change, so a later run must see the source as the first did."""
    if isinstance(spec, InputSpec) and isinstance(recorded, InputSpec):
        blank = np.full((1, *recorded.size), 200)
        same = spec.shape == recorded.shape and np.allclose(
            spec.encode(blank), recorded.encode(blank), 0.2, 0.1
        )
    else:
        same = (spec.layout, spec.shape) == (recorded.layout, recorded.shape)
    if not same:
        raise UsageError(
            f"This source was first marked as {name} with the input {recorded}, not {spec}. "
            "State that input with --size, --layout and --scale, or use another --name."
        )
    if isinstance(spec, TableSpec) and isinstance(recorded, TableSpec):
        for (column, _), now, then in zip(spec.columns, spec.holds, recorded.holds, strict=True):
            if now != then:
                raise DataError(
                    f"The column {column!r} holds {now}, and it held {then} when this source was "
                    f"first marked as {name}. Give the table as it was, or use another --name."
                )


def _default_name(thing: Any) -> str:
    if not isinstance(thing, str | os.PathLike):
        return type(thing).__name__.lower()
    location = os.fspath(thing)
    if location.startswith(MLFLOW):
        return split_uri(location)[0]
    return Path(location).resolve().stem


def _check_markable(model: Model, data: Matched, scheme: str) -> None:
    batch = data.spec.encode(data.test.values[:8])
    together, apart = (model.classifier().answer(batch[:count])[:4] for count in (8, 4))
    if not np.isfinite(together).all():
        raise ModelError(f"{model.name} answers with NaN or infinite values.")
    if not np.allclose(together, apart, atol=1e-2 * np.abs(together).max()):
        raise ModelError(
            f"{model.name} answers the same input differently from batch to batch. Was it "
            "traced in training mode? Call .eval() before saving it."
        )
    if scheme != "wm-class":
        return
    side = min(data.spec.size[:2]) if isinstance(data.spec, InputSpec) else 0
    if side < stamp.MIN_SIDE or apart.shape[1] < 2 or type(model).widened is Model.widened:
        raise ModelError(
            f"The 'WM' class needs a torch model with images of {stamp.MIN_SIDE} pixels a side, "
            f"and an output for each class. {model.name} is not one: use --scheme trigger."
        )
