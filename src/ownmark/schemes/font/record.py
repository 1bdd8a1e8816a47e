"""What the ledger keeps of a document, in three parts, so that a search loads only the first."""

import io
import json
import zlib
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ownmark.media.pdf import specimen
from ownmark.schemes.font.bits import Slots

T = TypeVar("T")


@dataclass(frozen=True)
class Index:
    """A shape is one code of one font. Glyphs are in the order that they are drawn."""

    shapes: NDArray[np.int32]  # of each glyph
    pages: NDArray[np.int64]  # each one's first glyph, and then their count
    signatures: NDArray[np.int8]  # of each shape
    digests: NDArray[np.uint64]  # of each shape's twins, so the same in any document
    layout: str  # the digests of the other two parts, which the index's own then covers
    master: str


@dataclass(frozen=True)
class Layout:
    matrices: NDArray[np.float32]  # (glyphs, 3, 2): from [x, y, 1] in em to points on its page
    slots: Slots  # of each glyph, or NO_BIT. A form that is drawn twice repeats its slots
    windows: NDArray[np.int32]  # (shapes, 4): left, top, width and height in its specimen
    ends: NDArray[np.int64]  # of each shape in `inks`
    inks: bytes

    def twins(self, shape: int) -> NDArray[np.uint8]:
        """(2, height, width)."""
        packed = self.inks[self.ends[shape - 1] if shape else 0 : self.ends[shape]]
        first, change = np.frombuffer(zlib.decompress(packed), np.uint8).reshape(2, -1)
        return np.stack([first, first + change]).reshape(2, *self.windows[shape, :1:-1])


def packed_twins(twins: NDArray[np.uint8]) -> bytes:
    return zlib.compress(np.stack([twins[0], twins[1] - twins[0]]).tobytes(), 1)


def boxes_of(windows: NDArray[np.int32]) -> NDArray[np.float64]:
    """(n, 2, 2): the top left and the bottom right of the ink, in em from the origin, y upwards."""
    corners = np.stack([windows[:, :2], windows[:, :2] + windows[:, 2:]], 1)
    return np.asarray((corners - specimen.ORIGIN) * (1, -1) / specimen.EM)


def on_page(points: NDArray[np.floating], matrices: NDArray[np.floating]) -> NDArray[np.float64]:
    """One point in em for each matrix."""
    return np.asarray(np.einsum("ni,nij->nj", points, matrices[:, :2]) + matrices[:, 2])


def ems_of(matrices: NDArray[np.floating]) -> NDArray[np.float64]:
    return np.asarray(np.sqrt(np.abs(np.linalg.det(matrices[:, :2]))), np.float64)


def packed(*parts: Any) -> bytes:
    """Dataclasses, as a row of .npy files. The first is JSON, with whatever is no array."""
    values = {field.name: getattr(part, field.name) for part in parts for field in fields(part)}
    arrays = {name: v for name, v in values.items() if isinstance(v, np.ndarray | bytes)}
    header = {
        "values": {name: value for name, value in values.items() if name not in arrays},
        "arrays": {name: isinstance(value, bytes) for name, value in arrays.items()},
    }
    file = io.BytesIO()
    for value in (json.dumps(header).encode(), *arrays.values()):
        np.save(file, np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value)
    return file.getvalue()


def unpacked(kind: type[T], content: bytes) -> T:
    file = io.BytesIO(content)
    header = json.loads(np.load(file).tobytes())
    values = header["values"]
    for name, raw in header["arrays"].items():
        values[name] = np.load(file).tobytes() if raw else np.load(file)
    return kind(**{field.name: values[field.name] for field in fields(kind)})  # type: ignore[arg-type]
