"""Study a source once: which layers to train, and what clean images do there."""

from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor

from ownmark import progress
from ownmark.classifiers.fitting import fast_precision, shifted
from ownmark.datasets.samples import Samples
from ownmark.errors import ModelError
from ownmark.media.inputs import InputSpec
from ownmark.media.torch_models import TorchModel
from ownmark.schemes.trigger.layers import Use, Watch
from ownmark.schemes.trigger.whitening import Whitener

_IMAGES = 512
_ROWS = 4096
_FEW = 5  # no layer is likely to have this many of anything but images
_LAST_MARGIN, _MIDDLE_MARGIN = 1.2, 1.5  # a class's centre is at 1, and its border at 0


@dataclass(frozen=True)
class Pass:
    logits: Tensor  # (n, classes), with the 'WM' class last where there is one
    uses: dict[str, Use]
    products: int  # multiplications for the whole batch


@dataclass(frozen=True)
class Tap:
    """The input of one layer, and how clean images spread there."""

    layer: str
    centres: Tensor  # (classes, channels)
    variance: Tensor
    margin: float

    def features(self, seen: Pass) -> Tensor:
        return seen.uses[self.layer].features(len(seen.logits))

    def shortfall(self, features: Tensor, labels: Tensor) -> Tensor:
        """How far each image is from lying with its class, against the nearest rival."""
        closeness = 2 * features.mean(2) @ self.centres.T - self.centres.square().sum(1)
        apart = torch.cdist(self.centres[labels], self.centres).square() + 1e-9
        return hinge(closeness, labels, apart * self.margin)


class Survey:
    """Images here are (n, channels, height, width), from 0 to 255, whatever the model takes."""

    def __init__(
        self,
        source: TorchModel,
        spec: InputSpec,
        clean: Samples,
        depth: tuple[float, float],
        most_layers: int,
    ) -> None:
        self._spec = spec
        self._clean = torch.tensor(clean.pixels).permute(0, 3, 1, 2)
        self._fast = self._channels_last = False
        self._gives_probabilities = self._are_probabilities(source)
        self.teacher = self._fastest_form(source)

        self.teacher.unfreeze(self.teacher.weights)  # or attention takes a fused path, unseen
        seen = self.run(self.teacher, self.views(torch.arange(_FEW)))
        self.products = seen.products / _FEW
        tapped = self._choose_layers(seen.uses, depth, most_layers)
        self._measure(torch.tensor(clean.labels), tapped)

    def views(self, rows: Tensor) -> Tensor:
        """Clean images, shifted, and half of them blended to visit the borders between classes."""
        images = self._clean[rows % len(self._clean)].float()
        images = shifted(images, max(1, self._spec.height // 28))
        share = (torch.rand(len(rows), 1, 1, 1) - 0.5).relu()
        return images.lerp(images.roll(1, 0), share)

    def run(self, model: TorchModel, images: Tensor) -> Pass:
        with fast_precision(self._fast), Watch(model.module) as watch:
            scores = self._scores(model, images)
        if self._gives_probabilities:
            scores = torch.cat([1 - scores, scores], 1) if scores.shape[1] == 1 else scores
            scores = (scores + 1e-30).log()
        elif scores.shape[1] == 1:
            scores = torch.cat([torch.zeros_like(scores), scores], 1)
        return Pass(scores, watch.uses, watch.products)

    def _scores(self, model: TorchModel, images: Tensor) -> Tensor:
        batch = torch.from_numpy(self._spec.encode(images.permute(0, 2, 3, 1).numpy()))
        if self._channels_last and self._spec.layout == "nchw":
            batch = batch.to(memory_format=torch.channels_last)
        scores: Tensor = model(batch).float()
        return scores.reshape(len(batch), -1)

    @torch.no_grad()
    def _are_probabilities(self, model: TorchModel) -> bool:
        scores = self._scores(model, self._clean[:32])
        normalised = scores.shape[1] == 1 or (scores.sum(1) - 1).abs().max() < 1e-3
        return bool(normalised and scores.min() >= 0 and scores.max() <= 1)

    @torch.no_grad()
    def _fastest_form(self, source: TorchModel) -> TorchModel:
        """With channels-last weights and in bfloat16, if the model gives the same that way."""
        exact = centred(self.run(source, self._clean[:32]).logits)
        quick = source.clone()
        self._channels_last = True
        self._fast = not self._gives_probabilities  # near 1, they need all of float32
        try:
            quick.module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            error = centred(self.run(quick, self._clean[:32]).logits) - exact
            if error.std() < 0.03 * exact.std():
                return quick
        except RuntimeError:  # as when the model calls .view on a feature map
            pass
        self._fast = self._channels_last = False
        return source.clone()

    def _choose_layers(
        self, uses: dict[str, Use], depth: tuple[float, float], most: int
    ) -> dict[str, float]:
        """Set `head` and `window`, and return the layers to tap with their margins."""
        if not uses:
            raise ModelError(f"{self.teacher.name} has no weights that could learn a mark.")
        plain = [name for name, use in uses.items() if use.input is not None]
        *body, self.head = plain if len(plain) > 1 else uses
        start, end = int(depth[0] * len(body)), ceil(depth[1] * len(body))
        self.window = body[start:end][-most:] or [self.head]
        margins = {name: _MIDDLE_MARGIN for name in body[end : end + 1] if uses[name].window}
        margins |= {self.head: _LAST_MARGIN} if body else {}
        return {name: margin for name, margin in margins.items() if uses[name].holds(_FEW)}

    def _measure(self, labels: Tensor, tapped: dict[str, float]) -> None:
        weights = self.teacher.unfreeze([*self.window, self.head])
        # A dense layer gives one row an image, where a convolution gives many.
        dense = any(weights[name].ndim == 2 for name in self.window)
        chosen = torch.arange(max(_IMAGES * (1 + dense), 2 * (int(labels.max()) + 1)))
        batches = chosen.tensor_split(ceil(len(chosen) / 64))

        rows: dict[str, list[Tensor]] = {name: [] for name in weights}
        pooled: dict[str, list[Tensor]] = {name: [] for name in tapped}
        variances, logits = {}, []
        for batch in progress.track(batches, "Studying the model"):
            seen = self.run(self.teacher, self.views(batch))
            logits.append(centred(seen.logits.detach()))
            for name in weights:
                rows[name] += seen.uses[name].rows(ceil(_ROWS / len(batches)))
            for name in tapped:
                features = seen.uses[name].features(len(batch)).detach()
                pooled[name].append(features.mean(2))
                variances[name] = features.var(0).mean() + 1e-9

        self.whiteners = {name: Whitener.fit(weights[name], rows[name]) for name in weights}
        members = torch.nn.functional.one_hot(labels[chosen % len(labels)]).T.float()
        members /= members.sum(1, keepdim=True)
        self.taps = [
            Tap(name, members @ torch.cat(pooled[name]), variances[name], margin)
            for name, margin in tapped.items()
        ]
        first, second = torch.cat(logits).topk(2).values.T
        self.usual_lead = (first - second).median() + 1e-6
        self.logit_variance = torch.cat(logits).var(0).mean() + 1e-9


def centred(logits: Tensor) -> Tensor:
    return logits - logits.mean(1, keepdim=True)


def hinge(scores: Tensor, labels: Tensor, margin: Tensor) -> Tensor:
    """Zero once each row's label leads every other class by the margin."""
    leads = (scores.gather(1, labels[:, None]) - scores) / margin
    return (1 - leads.scatter(1, labels[:, None], 1)).relu().square().max(1).values
