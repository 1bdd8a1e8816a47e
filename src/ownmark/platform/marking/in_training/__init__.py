"""Mark one recipient's model while the owner's own loop trains it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ownmark import progress
from ownmark.datasets.matching import match
from ownmark.datasets.stated import Data, Stated
from ownmark.errors import RefusedError, UsageError, require
from ownmark.keys import Key
from ownmark.media.models import live
from ownmark.media.models.base import MLFLOW, Model, Network, digest_of
from ownmark.platform.copies import Copy, Failure
from ownmark.platform.home import Home
from ownmark.platform.marking import Order, models, outputs
from ownmark.platform.marking.handover import Handover
from ownmark.platform.marking.model_copies import Copier
from ownmark.platform.recipients import tidy
from ownmark.registry import draws
from ownmark.registry.records import Draw
from ownmark.schemes.trigger import layers
from ownmark.schemes.trigger.embedding import DEFAULT_LR, Embedder
from ownmark.schemes.trigger.views import Examples
from ownmark.verifiers import suspects
from ownmark.verifiers.models.targets import layers_of

_ANY_ENDING = (".onnx", ".pt2", ".pt", ".pth", ".safetensors", ".keras", ".h5", "", MLFLOW)


class Lesson:
    """One copy's patterns and labels, which are in the ledger before any training starts."""

    def __init__(
        self, home: Home, data: Data, stated: Stated, max_drop: float, order: Order
    ) -> None:
        if len(order.recipients) > 1:
            raise UsageError("One training run makes one copy. For several, train and then mark.")
        self._home, self._order, self._max_drop = home, order, max_drop
        self._name = name = tidy(order.name or "", "name")
        template = str(order.out or models.DEFAULT_TEMPLATE)
        Handover(home, order, name, name, None).plan(
            template, outputs.fields("", name, ""), _ANY_ENDING
        )
        self._data = data = match(None, data, stated)
        ledger, key = home.ledger(create=True), home.key()
        # There are no weights yet, so the data stands for the source.
        digest = digest_of([data.spec.encode(data.train.values), data.train.labels])
        _, (self._draw,) = draws.draw(
            key,
            ledger,
            name,
            "trigger",
            digest,
            order.recipients,
            lambda k: layers.draw(k, data, None),
            tsa=order.tsa,
        )
        recorded = layers_of(key, ledger, self._draw)
        self._examples = Examples(data.spec, *recorded.lesson(self._draw.key(key)))
        self.copy: Copy | None = None

    def dataset(self, dataset: Any, repeats: int | None = None) -> Any:
        """A torch dataset of (input, label) pairs, with each pattern added `repeats` times."""
        require("torch", "A dataset")
        from ownmark.platform.marking.in_training.torch_dataset import WithPatterns

        return WithPatterns(dataset, self._examples, repeats)

    def callback(self, every: int = 2) -> Any:
        """For Keras's `fit`. It teaches after every so many batches, and finishes at the end."""
        require("keras", "A callback")
        from ownmark.platform.marking.in_training.keras_callback import Teaching

        return Teaching(self._examples, self._data, every, self.finish)

    def finish(self, model: Any) -> Copy:
        """Read the mark back, record the copy and write it.

        If training left some labels unlearned, they are taught now, to `model` itself.
        """
        origin = suspects.describe(model)
        trained = live.adapted(model, origin)
        if not isinstance(trained, Network):
            raise UsageError(f"{origin} is not a torch or Keras model.")
        home, data, own = self._home, self._data, trained.clone()
        handover = Handover(home, self._order, self._name, origin, None)
        places = models.places_for(models.Source(own, origin, None, model), handover)
        # Other lessons on the same data have the same digest, and may be where it started from.
        held = models.earlier_copies(home.key(), handover.ledger, own, data, digest="")
        if others := [each for each in held if each != self._draw.copy_id]:
            whose = handover.ledger.find(Draw, copy_id=others[0])[0].recipient
            raise RefusedError(
                f"{origin} is already marked. It holds the copy issued to {whose}, whom a leak of "
                "the new copy could name. Start the training from unmarked weights."
            )
        teacher = _Finisher(own, Embedder(own, data, DEFAULT_LR, wm=False))
        copier = Copier(own, teacher, data, "trigger", self._max_drop, live=True)
        (result,) = models.issue(handover, copier, [self._draw], places, data.spec)
        if isinstance(result, Failure):
            raise RefusedError(result.reason)
        finished = live.adapted(result.model, origin)
        assert isinstance(finished, Network)
        trained.assign(finished.weights())
        self.copy = result
        return result


@dataclass(frozen=True)
class _Finisher:
    trained: Network
    embedder: Embedder
    advice = Embedder.advice

    def attempts(self, layers: layers.Layers, copy_key: Key, title: str) -> Iterator[Model]:
        yield self.trained
        progress.note("Training left labels unlearned, so they are taught now.")
        yield from self.embedder.attempts(layers, copy_key, title)
