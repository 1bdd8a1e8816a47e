"""Find a torch model's layers by watching it run, so that no architecture needs naming.

The watch sits on torch's dispatcher, where a live module, an exported graph and TorchScript all
come down to the same convolutions and matrix products.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from ownmark.media.models.base import Layer

_aten = torch.ops.aten


class Watch(TorchDispatchMode):
    """While entered, notes the use of each weight matrix, in order, and its input."""

    def __init__(self, module: nn.Module, samples: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.layers: dict[str, Layer] = {}
        self.inputs: dict[str, Tensor] = {}
        self._samples = samples
        self._weights = {n: p for n, p in module.named_parameters() if p.ndim > 1}
        self._names = {_storage(weight): name for name, weight in self._weights.items()}
        self._casts: list[Tensor] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        for tensor, name in self._weights_among(args):
            seen, width = None, self._weights[name][0].numel()
            window: tuple[tuple[int, int], ...] = ()
            if func is _aten._to_copy.default:  # autocast's cast is still that weight
                self._names[_storage(output)] = name
                self._casts.append(output)
            elif func is _aten.convolution.default and tensor is args[1]:
                image, _, _, _, padding, dilation, transposed, _, groups = args
                if tensor.ndim == 4 and groups == 1 and not transposed:
                    seen, window = image, ((padding[0], padding[-1]), (dilation[0], dilation[-1]))
            elif func in (_aten.addmm.default, _aten.mm.default, _aten.bmm.default):
                transposed = tensor.stride(-2) == 1 and tensor.shape[-2] == width
                if tensor is args[-1] and transposed:
                    seen = args[-2]
            if seen is None:
                self.layers.setdefault(name, Layer(name))
            else:
                products = output.numel() * width / self._samples
                self.layers[name] = Layer(name, True, len(seen) == self._samples, products, *window)
                self.inputs[name] = seen
        return output

    def _weights_among(self, args: Sequence[Any]) -> Iterator[tuple[Tensor, str]]:
        for tensor in args:
            dense = isinstance(tensor, Tensor) and tensor.layout is torch.strided
            if dense and (name := self._names.get(_storage(tensor))):
                yield tensor, name


def _storage(tensor: Tensor) -> int:
    """A weight's transposes and slices share this."""
    return tensor.untyped_storage().data_ptr()
