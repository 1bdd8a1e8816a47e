"""Mark a model for each recipient."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ownmark import progress
from ownmark.datasets.matching import match
from ownmark.datasets.stated import Data, Matched, Stated
from ownmark.errors import InputRejectedError, ModelError, OutputError, RefusedError, UsageError
from ownmark.keys import Key
from ownmark.media import urls
from ownmark.media.files import sha256_of
from ownmark.media.inputs import InputSpec, Spec
from ownmark.media.models import live
from ownmark.media.models.base import MLFLOW, Estimator, Model, Network
from ownmark.media.models.files import ModelFile
from ownmark.platform.copies import Copy, Failure
from ownmark.platform.home import Home
from ownmark.platform.marking import Order, outputs
from ownmark.platform.marking.handover import Handover
from ownmark.platform.marking.model_copies import Copier, Teacher
from ownmark.platform.recipients import tidy
from ownmark.registry import draws
from ownmark.registry.ledger import Ledger
from ownmark.registry.records import Draw, Patterns
from ownmark.schemes.trigger import layers, stamp
from ownmark.schemes.trigger.embedding import DEFAULT_LR, Embedder
from ownmark.schemes.trigger.refitting import Refitter
from ownmark.verifiers import suspects
from ownmark.verifiers.models.examining import examine
from ownmark.verifiers.models.questioning import Questions
from ownmark.verifiers.models.targets import layers_of, load_targets

DEFAULT_TEMPLATE = MLFLOW + "{name}-{to}"

# Far laxer than an accusation: a faint mark in a source would be in every copy made from it.
_SOURCE_ALPHA = 1e-4


@dataclass(frozen=True)
class Source:
    model: Model
    origin: str
    sha256: str | None
    live: bool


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
    source = load(home, thing, options.factory)
    model, places = source.model, places_for(source, name, order)
    if data is None:
        raise UsageError("Marking a model needs samples of its classes. Add --data.")
    matched = match(model, data, options.stated, options.target)
    if not options.stated.scaling:
        progress.note(f"Found the input of {name}: {matched.spec}.")
    _check_markable(model.clone() if isinstance(model, Network) else model, matched, order.scheme)

    ledger = home.ledger(create=True)
    key, digest = home.key(), model.digest()
    if not ledger.find(Patterns, source=digest):
        check_unmarked(key, ledger, model, matched.spec)
    teacher: Teacher
    if isinstance(model, Estimator):
        teacher = Refitter(model, matched)
    else:
        assert isinstance(model, Network)
        teacher = Embedder(model, matched, options.lr, order.scheme == "wm-class")

    def shared(key: Key) -> list[bytes]:
        return layers.draw(
            key, matched, teacher.survey() if isinstance(teacher, Embedder) else None
        )

    _, drawn = draws.draw(
        key, ledger, name, "trigger", digest, order.recipients, shared, tsa=order.tsa
    )
    recorded = layers_of(key, ledger, drawn[0])
    check_as_recorded(matched.spec, recorded.working.header.spec, name)
    copier = Copier(model, teacher, matched, recorded, order.scheme, options.max_drop)
    yield from issue(home, ledger, source, copier, drawn, places, order, matched.spec)


def issue(
    home: Home,
    ledger: Ledger,
    source: Source,
    copier: Copier,
    drawn: list[Draw],
    places: dict[str, str],
    order: Order,
    spec: Spec,
) -> Iterator[Copy | Failure]:
    key, name = home.key(), drawn[0].name
    with home.runs.start(f"mark {name}") as run:
        settings = {"source": source.origin, "name": name, "scheme": order.scheme, "input": spec}
        run.log(params=settings, tags={"job": "mark", "name": name})
        handover = Handover(
            key, ledger, run, order.scheme, source.origin, source.sha256, order.force
        )
        for draw in drawn:
            with TemporaryDirectory() as scratch:
                try:
                    made = copier.make(draw, draw.key(key), places[draw.recipient], Path(scratch))
                except (RefusedError, OutputError) as error:
                    yield handover.refuse(draw, error)
                else:
                    yield from handover.deliver(
                        [made if source.live else replace(made, model=None)]
                    )


def places_for(source: Source, name: str, order: Order) -> dict[str, str]:
    template = os.fspath(order.out or DEFAULT_TEMPLATE)
    fields = {"name": name, "file": Path(source.origin).name}
    endings = source.model.SUFFIXES
    return outputs.plan(
        template, order.recipients, fields, source.origin, endings, force=order.force
    )


def load(home: Home, thing: Any, factory: str | None) -> Source:
    """The model is the owner's own, so formats that can run code are loaded."""
    origin = suspects.describe(thing)
    if model := live.adapted(thing, origin):
        return Source(model.clone(), origin, None, live=True)
    if not isinstance(thing, str | os.PathLike) or urls.is_endpoint(os.fspath(thing)):
        raise UsageError(
            f"{origin} cannot be trained. Give a torch, Keras, scikit-learn or Hugging Face "
            "model, a file or an MLflow URI."
        )
    with TemporaryDirectory() as scratch:
        path = suspects.fetch(thing, home.store, Path(scratch))
        model = ModelFile.inspect(path, origin).model(factory)
        return Source(model.clone(), origin, sha256_of(path), live=False)


def check_unmarked(
    key: Key, ledger: Ledger, model: Model, spec: Spec, but: Iterable[str] = ()
) -> None:
    """A copy of a copy would hold its first recipient's mark, and accuse them if it leaked."""
    classifier = model.classifier()
    if isinstance(spec, InputSpec):
        classifier = replace(classifier, shape=(None, *spec.shape))
    try:
        finding = examine(classifier, load_targets(key, ledger), Questions(_SOURCE_ALPHA)).finding
    except InputRejectedError:  # it takes the input of no marked model
        return
    if others := tuple(each for each in finding.matches if each.copy not in but):
        raise RefusedError(
            f"{model.name} is already marked. {replace(finding, matches=others).headline} A leak "
            "of any copy made from it would accuse that recipient too. Mark the unmarked source."
        )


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


def _default_name(thing: Any) -> str:
    if not isinstance(thing, str | os.PathLike):
        return type(thing).__name__.lower()
    location = os.fspath(thing)
    if location.startswith(MLFLOW):
        return re.split("[/@]", location)[1]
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
