"""Keep unmarked weights, and the owner's paths, out of the plain attributes of a torch copy.

Marking changes only registered weights. A best state, an optimiser or a teacher that a module
keeps beside them would be pickled with it, unmarked.
"""

import inspect
import re
from collections.abc import Callable, Iterator
from math import prod
from types import CodeType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ownmark.errors import ModelError, OutputError
from ownmark.media.models.base import ALIKE, cosine
from ownmark.media.models.pickled_parts import PickledParts

_MANY_NUMBERS = 1024  # Fewer are settings, such as the mean of an input, unless shaped as weights.
_REGISTERS = ("_parameters", "_buffers", "_modules")


def clean(root: nn.Module, answer: Callable[[], Any], name: str) -> list[str]:
    """Change the module in place, so that `answer` gives what it gave. Return notes on that."""
    own, notes = _Registered(root), []
    found = [
        (label, module, attribute, value, parts)
        for label, module, attribute, value in _attributes(root)
        for parts in [PickledParts(value, own.ids)]
        if parts.paths or own.weights_in(parts) or _is_large(parts)
    ]
    if not found:
        return []
    expected, read = answer(), _names_read(root)
    for label, module, attribute, value, parts in found:
        if not isinstance(module, torch.jit.ScriptModule) and vars(module)[attribute] is not value:
            continue  # Each pass computes it anew, as it does the weight of a pruned layer.
        stripper = _Stripper(module, attribute, parts, lambda: np.allclose(answer(), expected))
        # A branch that these inputs do not take may need whatever the code names.
        unread = attribute not in read and _is_large(parts)
        arrays = list(parts.arrays) if unread else own.weights_in(parts)
        needed = stripper.strip(
            [*arrays, *parts.paths], whole=bool(arrays) and attribute not in read
        )
        for place in needed:
            if place in parts.paths:
                raise ModelError(
                    f"{name} cannot answer without the path in its attribute {label}, so a copy "
                    "would hold a path of this machine. Load what it needs into a buffer."
                )
            if own.is_unmarked(parts.arrays[place]):
                raise ModelError(
                    f"{name} answers through weights in its plain attribute {label}, which a copy "
                    "would hold unmarked. Register them, as a submodule or in an nn.ModuleList."
                )
        if set(arrays) - set(needed):
            notes.append(f"The unmarked weights or data in its attribute {label} are left out.")
        if parts.paths:
            notes.append(f"The path in its attribute {label} is left out.")
    return notes


def check_classes(root: nn.Module) -> None:
    """A class that cannot be imported is pickled whole, with each global that its code names."""
    own, values = _Registered(root), [value for *_, value in _attributes(root)]
    classes = {*map(type, root.modules()), *PickledParts(values, own.ids).classes}
    for each in classes:
        if own.weights_in(PickledParts(each, own.ids, in_classes=True)):
            raise OutputError(
                f"The class {each.__name__} would be pickled with unmarked weights that it refers "
                "to. Define it in a module that can be imported, or write the copy as .onnx."
            )


class _Registered:
    """The modules, parameters and buffers that torch knows of."""

    def __init__(self, root: nn.Module) -> None:
        self._members = [*root.modules(), *root.parameters(), *root.buffers()]
        self.ids = set(map(id, self._members))
        self._matrices = [each for each in root.parameters() if each.ndim > 1]
        self._sizes = [each.numel() for each in self._matrices]

    def weights_in(self, parts: PickledParts) -> list[int]:
        """The places of parameters, and of arrays that could hold one of its matrices or all."""
        return [
            place
            for place, array in parts.arrays.items()
            for size in [prod(array.shape)]
            if _is_matrix_parameter(array) or size in self._sizes or size >= sum(self._sizes) > 0
        ]

    def is_unmarked(self, array: Any) -> bool:
        """Whether it is learned, unlike a mask or a table of positions."""
        if _is_matrix_parameter(array):
            return True
        values = _flat(array)
        forms = (form for each in self._matrices for form in (each, each.transpose(0, 1)))
        return any(cosine(values, _flat(f)) > ALIKE for f in forms if f.numel() == values.size)


class _Stripper:
    """Empties parts of one attribute, as far as the module still answers the same."""

    def __init__(
        self, module: nn.Module, attribute: str, parts: PickledParts, same: Callable[[], bool]
    ) -> None:
        self._module, self._attribute, self._parts, self._same = module, attribute, parts, same

    def strip(self, places: list[int], *, whole: bool) -> list[int]:
        """Return the places that must stay. With `whole`, the attribute may become None."""
        if not places or (whole and self._accepts(lambda: None)) or self._works_without(places):
            return []
        gone: list[int] = []
        for place in places:
            gone += [place] * self._works_without([*gone, place])
        return [place for place in places if place not in gone]

    def _works_without(self, places: list[int]) -> bool:
        return self._accepts(lambda: self._parts.without(places))

    def _accepts(self, build: Callable[[], Any]) -> bool:
        before = getattr(self._module, self._attribute)
        try:
            setattr(self._module, self._attribute, build())
            if self._same():
                return True
        except Exception:  # The model is somebody else's code, and TorchScript checks types.
            pass
        setattr(self._module, self._attribute, before)
        return False


def _attributes(root: nn.Module) -> Iterator[tuple[str, nn.Module, str, Any]]:
    """Each plain attribute's dotted name, its module, its own name and its value."""
    graphs = (each for each in root.modules() if isinstance(each, torch.fx.GraphModule))
    generated = {id(each) for graph in graphs for each in graph.modules()}
    for path, module in root.named_modules():
        held: dict[str, Any] = vars(module)
        if isinstance(module, torch.jit.ScriptModule):
            members = torch._C._jit_debug_module_iterators(module._c)  # type: ignore[attr-defined]
            registered = {*dict(members["named_parameters"]), *dict(members["named_buffers"])}
            held = {n: v for n, v in members["named_attributes"] if n not in registered}
        elif id(module) in generated:  # The rest is its graph, and the guards that torch wrote.
            held = {n: v for n, v in held.items() if isinstance(v, Tensor)}
        for attribute, value in list(held.items()):
            empty = isinstance(value, dict | set) and not value
            if not (empty or attribute in _REGISTERS or isinstance(value, int | float | None)):
                yield f"{path}.{attribute}".lstrip("."), module, attribute, value


def _names_read(root: nn.Module) -> set[str]:
    """Every name in the code of each `forward`, and of the methods that those name."""
    names = {"forward", *vars(nn.Module())}  # torch itself reads the hooks.
    kinds, searched = {type(each) for each in root.modules()}, set[str]()
    for module in root.modules():
        if isinstance(module, torch.jit.ScriptModule):
            for method in map(module._c._get_method, module._c._method_names()):
                names.update(re.findall(r"\w+", method.code))
    while unsearched := names - searched:
        searched |= unsearched
        for base in {base for kind in kinds for base in kind.__mro__}:
            for member in map(vars(base).get, unsearched & vars(base).keys()):
                function = member.fget if isinstance(member, property) else member
                if inspect.isfunction(function):
                    names.update(_names_in(inspect.unwrap(function).__code__))
    return names


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _names_in(each)


def _is_large(parts: PickledParts) -> bool:
    return sum(prod(each.shape) for each in parts.arrays.values()) >= _MANY_NUMBERS


def _is_matrix_parameter(array: Any) -> bool:
    return isinstance(array, nn.Parameter) and array.ndim > 1


def _flat(array: Any) -> Any:
    values = array.detach().to_dense().float().cpu() if isinstance(array, Tensor) else array
    return np.asarray(values, np.float32).ravel()
