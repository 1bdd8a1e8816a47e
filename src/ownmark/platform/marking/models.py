"""Mark a model for each recipient."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ownmark import progress
from ownmark.datasets.matching import Data, Matched, Stated, match
from ownmark.errors import ModelError, OutputError, RefusedError, UsageError
from ownmark.keys import Key
from ownmark.media import urls
from ownmark.media.files import sha256_of
from ownmark.media.model_files import WRITTEN_SUFFIXES, ModelFile
from ownmark.media.torch_models import TorchModel
from ownmark.platform.copies import Copy, Failure
from ownmark.platform.home import Home
from ownmark.platform.marking import Order, outputs
from ownmark.platform.marking.handover import Handover
from ownmark.platform.marking.model_copies import Copier
from ownmark.platform.recipients import tidy
from ownmark.registry import draws, models
from ownmark.registry.ledger import Ledger
from ownmark.registry.records import Patterns
from ownmark.schemes.trigger import stamp
from ownmark.schemes.trigger.embedding import DEFAULT_LR
from ownmark.schemes.trigger.patterns import PatternSet
from ownmark.verifiers import suspects
from ownmark.verifiers.findings import Verdict
from ownmark.verifiers.models import examine
from ownmark.verifiers.targets import load_targets

DEFAULT_TEMPLATE = models.PREFIX + "{name}-{to}"

# Far laxer than an accusation: a faint mark in a source would be in every copy made from it.
_SOURCE_ALPHA = 1e-4


@dataclass(frozen=True)
class Source:
    model: TorchModel
    sha256: str | None
    live: bool


@dataclass(frozen=True)
class ModelOptions:
    factory: str | None
    stated: Stated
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
    origin = suspects.describe(thing)
    name = tidy(order.name or _default_name(thing), "name")
    template = os.fspath(order.out or DEFAULT_TEMPLATE)
    fields = {"name": name, "file": Path(origin).name}
    places = outputs.plan(
        template,
        order.recipients,
        fields,
        origin,
        (*WRITTEN_SUFFIXES, models.PREFIX),
        force=order.force,
    )
    runs = home.runs
    source = _load(home, thing, options.factory)
    if data is None:
        raise UsageError("Marking a model needs images of its classes. Add --data FOLDER.")
    matched = match(source.model.classifier(), data, options.stated, source.model.classes)
    if not options.stated.scaling:
        progress.note(f"Found the input of {name}: {matched.spec}.")
    _check_markable(source.model, matched, order.scheme)

    ledger = home.ledger(create=True)
    key, digest = home.key(), source.model.digest()
    if not ledger.find(Patterns, source=digest):
        _check_unmarked(key, ledger, source.model, matched)
    content, drawn = draws.draw(
        key,
        ledger,
        name,
        "trigger",
        digest,
        order.recipients,
        lambda key: (
            PatternSet.draw(key, matched.spec, matched.classes, matched.train.pixels).content
        ),
        tsa=order.tsa,
    )
    patterns = PatternSet.from_bytes(content)
    _check_as_recorded(matched, patterns, name)

    with runs.start(f"mark {name}") as run:
        settings = {"source": origin, "name": name, "scheme": order.scheme, "input": matched.spec}
        run.log(params=settings, tags={"job": "mark", "name": name})
        handover = Handover(key, ledger, run, order.scheme, origin, source.sha256, order.force)
        copier = Copier(source.model, matched, patterns, order.scheme, options.max_drop, options.lr)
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


def _default_name(thing: Any) -> str:
    if not isinstance(thing, str | os.PathLike):
        return type(thing).__name__.lower()
    location = os.fspath(thing)
    if location.startswith(models.PREFIX):
        return re.split("[/@]", location)[1]
    return Path(location).resolve().stem


def _load(home: Home, thing: Any, factory: str | None) -> Source:
    """The source is the owner's own, so formats that can run code are loaded."""
    origin = suspects.describe(thing)
    if suspects.is_live_module(thing):
        return Source(TorchModel.of(thing, origin).clone(), None, live=True)
    if not isinstance(thing, str | os.PathLike) or urls.is_endpoint(os.fspath(thing)):
        raise UsageError(
            f"{origin} cannot be marked. Give a torch module, a file or an MLflow URI."
        )
    with TemporaryDirectory() as scratch:
        path = suspects.fetch(thing, home.store, Path(scratch))
        model = ModelFile.inspect(path, origin).torch_model(factory)
        return Source(model.clone(), sha256_of(path), live=False)


def _check_markable(model: TorchModel, data: Matched, scheme: str) -> None:
    batch = data.spec.encode(data.test.pixels[:8])
    together = model.clone().classifier().answer(batch)[:4]
    apart = model.clone().classifier().answer(batch[:4])
    if not np.isfinite(together).all():
        raise ModelError(f"{model.name} answers with NaN or infinite values.")
    if not np.allclose(together, apart, atol=1e-2 * np.abs(together).max()):
        raise ModelError(
            f"{model.name} answers the same image differently from batch to batch. Was it "
            "traced in training mode? Call .eval() before saving it."
        )
    if scheme == "wm-class" and (min(data.spec.size[:2]) < stamp.MIN_SIDE or apart.shape[1] < 2):
        raise ModelError(
            f"The 'WM' class needs images of {stamp.MIN_SIDE} pixels a side, and an output for "
            f"each class. {model.name} lacks one or the other: use --scheme trigger."
        )


def _check_unmarked(key: Key, ledger: Ledger, model: TorchModel, data: Matched) -> None:
    """A copy of a copy would hold its first recipient's mark, and accuse them if it leaked."""
    classifier = replace(model.classifier(), shape=(None, *data.spec.shape))
    finding = examine(classifier, load_targets(key, ledger), alpha=_SOURCE_ALPHA).finding
    if finding.verdict is Verdict.MATCH:
        raise RefusedError(
            f"{model.name} is already marked. {finding.headline} A leak of any copy made from it "
            "would accuse that recipient too. Mark the unmarked source."
        )


def _check_as_recorded(data: Matched, patterns: PatternSet, name: str) -> None:
    """Patterns never change, so a later run must see the source as the first did."""
    recorded = patterns.header.spec
    blank = np.full((1, *recorded.size), 200)
    same = data.spec.shape == recorded.shape
    if not (same and np.allclose(data.spec.encode(blank), recorded.encode(blank), 0.2, 0.1)):
        raise UsageError(
            f"This source was first marked as {name} with the input {recorded}, not {data.spec}. "
            "State that input with --size, --layout and --scale, or use another --name."
        )
