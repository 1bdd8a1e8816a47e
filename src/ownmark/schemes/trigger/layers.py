"""Find a torch model's layers by watching it run, so that no architecture needs naming.

The watch sits on torch's dispatcher, where a live module, an exported graph and TorchScript all
come down to the same convolutions and matrix products.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

_aten = torch.ops.aten


@dataclass(frozen=True)
class Use:
    """What one weight was applied to."""

    input: Tensor | None = None  # None where the weight is no plain convolution or product
    window: tuple[Any, ...] | None = None  # a convolution's kernel, dilation, padding and stride

    def rows(self, count: int) -> list[Tensor]:
        """Up to `count` of the vectors that each row of the weight was multiplied by."""
        if self.input is None:
            return []
        vectors = self.input.detach()
        if self.window:
            positions = vectors[0, 0].numel() // self.window[-1][0] ** 2
            images = vectors[: max(16, count // max(positions, 1))]
            vectors = functional.unfold(images, *self.window).transpose(1, 2)
        vectors = vectors.flatten(0, -2)
        return [vectors[torch.randperm(len(vectors))[:count]].float()]

    def holds(self, images: int) -> bool:
        """Whether the input is laid out image by image, and not by token or patch."""
        return self.input is not None and len(self.input) == images

    def features(self, images: int) -> Tensor:
        """The input as (images, channels, positions)."""
        assert self.input is not None
        return self.input.float().reshape(images, self.input.shape[1], -1)


class Watch(TorchDispatchMode):
    """While entered, notes the use of each weight matrix, in order."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.uses: dict[str, Use] = {}
        self.products = 0
        self._weights = {n: p for n, p in module.named_parameters() if p.ndim > 1}
        self._names = {_storage(weight): name for name, weight in self._weights.items()}
        self._casts: list[Tensor] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        for tensor, name in self._weights_among(args):
            use, width = Use(), self._weights[name][0].numel()
            if func is _aten._to_copy.default:  # autocast's cast is still that weight
                self._names[_storage(output)] = name
                self._casts.append(output)
            elif func is _aten.convolution.default and tensor is args[1]:
                image, _, _, stride, padding, dilation, transposed, _, groups = args
                if tensor.ndim == 4 and groups == 1 and not transposed:
                    use = Use(image, (tensor.shape[2:], dilation, padding, stride))
            elif func in (_aten.addmm.default, _aten.mm.default, _aten.bmm.default):
                transposed = tensor.stride(-2) == 1 and tensor.shape[-2] == width
                if tensor is args[-1] and transposed:
                    use = Use(args[-2])
            if use.input is not None:
                self.products += output.numel() * width
            if use.input is not None or name not in self.uses:
                self.uses[name] = use
        return output

    def _weights_among(self, args: Sequence[Any]) -> Iterator[tuple[Tensor, str]]:
        for tensor in args:
            dense = isinstance(tensor, Tensor) and tensor.layout is torch.strided
            if dense and (name := self._names.get(_storage(tensor))):
                yield tensor, name


def _storage(tensor: Tensor) -> int:
    """A weight's transposes and slices share this."""
    return tensor.untyped_storage().data_ptr()
