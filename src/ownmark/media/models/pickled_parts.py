"""List the arrays and paths that a pickle of a value would hold, and rebuild it without some."""

import io
import pickle
import weakref
from collections.abc import Collection, Mapping
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import torch

from ownmark.media.models.source_paths import is_code_file, is_path

_MOST_AXES = 5
_NOT_OPENED = (CodeType, ModuleType, weakref.ref, torch.ScriptObject, torch.ScriptModule)


class PickledParts:
    """Pickling reaches into containers, objects and closures alike, so it does the search."""

    def __init__(self, value: Any, skipped: Collection[int], *, in_classes: bool = False) -> None:
        """Objects whose ids are `skipped` are not searched. Nor are classes, unless asked."""
        self._held: list[Any] = []
        self._file = io.BytesIO()
        self.arrays: dict[int, Any] = {}  # Each of these is keyed by its place in the pickle.
        self.paths: dict[int, Any] = {}
        self.classes: list[type] = []

        def persistent_id(part: Any) -> int | None:
            if isinstance(part, type) and not in_classes:
                self.classes.append(part)
            elif id(part) in skipped or isinstance(part, _NOT_OPENED):
                pass
            elif is_path(part) and not is_code_file(part):
                self.paths[len(self._held)] = part
            elif (array := _as_array(part)) is not None:
                self.arrays[len(self._held)] = array
            else:
                return None
            self._held.append(part)
            return len(self._held) - 1

        kind = type(
            "Search", (cloudpickle.Pickler,), {"persistent_id": staticmethod(persistent_id)}
        )
        with suppress(Exception):  # What cannot be pickled cannot reach a file either.
            kind(self._file, protocol=4).dump(value)

    def without(self, places: Collection[int]) -> Any:
        """A new value, in which the parts at these places are empty."""
        parts: Mapping[int, Any] = {
            place: _emptied(part) if place in places else part
            for place, part in enumerate(self._held)
        }
        kind = type("Rebuild", (pickle.Unpickler,), {"persistent_load": parts.__getitem__})
        return kind(io.BytesIO(self._file.getvalue())).load()


def _as_array(part: Any) -> Any:
    """A tensor or an array of the numbers that it is made of, or None."""
    if isinstance(part, torch.Tensor):
        return part
    if isinstance(part, np.ndarray):
        return part if part.dtype.kind in "fiub" else None
    if isinstance(part, bytes | bytearray):
        return np.frombuffer(part, np.uint8)
    first = part
    for _ in range(_MOST_AXES):
        first = first[0] if isinstance(first, list) and first else first
    if first is not part and isinstance(first, float):
        with suppress(TypeError, ValueError):
            return np.array(part, float)
    return None


def _emptied(part: Any) -> Any:
    if isinstance(part, torch.Tensor):
        return torch.empty(0)
    return np.empty(0) if isinstance(part, np.ndarray) else type(part)()
