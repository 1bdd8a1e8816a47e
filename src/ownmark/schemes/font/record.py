"""What the ledger keeps of a document, in parts, so that a search loads only the index."""

import hashlib
import io
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ownmark.media.pdf import specimen
from ownmark.schemes.font.bits import Slots
from ownmark.schemes.font.signatures import SIDE

T = TypeVar("T")


@dataclass(frozen=True)
class Manifest:
    """The document's patterns. Its digests fix the other parts before any copy's bits are drawn."""

    index: str
    layout: str
    master: str
    pages: list[str]  # so that one page can be shown to be the recorded one, without the others


@dataclass(frozen=True)
class Index:
    """A shape is one code of one font. Glyphs are in the order that they are drawn."""

    shapes: NDArray[np.int32]  # of each glyph
    pages: NDArray[np.int64]  # each one's first glyph, and then their count
    signatures: NDArray[np.int8]  # of each shape
    digests: NDArray[np.uint64]  # of each shape's twins, so the same in any document


@dataclass(frozen=True)
class Layout:
    matrices: NDArray[np.float32]  # (glyphs, 3, 2): from [x, y, 1] in em to points on its page
    slots: Slots  # of each glyph, or NO_BIT. A form that is drawn twice repeats its slots
    windows: NDArray[np.int32]  # (shapes, 4): left, top, width and height in its specimen
    ends: NDArray[np.int64]  # of each shape in `inks`
    inks: bytes

    def twins(self, shape: int) -> NDArray[np.uint8]:
        """(2, height, width)."""
        size = 2 * specimen.CELL**2
        planes = zlib.decompressobj().decompress(self.ink(shape), size)
        first, change = np.frombuffer(planes, np.uint8).reshape(2, -1)
        return np.stack([first, first + change]).reshape(2, *self.windows[shape, :1:-1])

    def ink(self, shape: int) -> bytes:
        return self.inks[self.ends[shape - 1] if shape else 0 : self.ends[shape]]


def page_digest(index: Index, layout: Layout, page: int) -> str:
    """Of all that the reader uses of this page, however its shapes are numbered."""
    own = slice(*index.pages[page : page + 2])
    shapes = index.shapes[own]
    kinds, kind = np.unique(shapes, return_inverse=True)
    inks = np.array([hashlib.sha256(layout.ink(each)).digest() for each in kinds], "V32")
    looks = layout.windows[shapes], index.signatures[shapes], index.digests[shapes], inks[kind]
    arrays = layout.matrices[own], layout.slots[own], *looks
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()


def well_formed(index: Index, layout: Layout) -> bool:
    """Whether every glyph is on a page, and its bytes mean what a page's digest took them to."""
    glyphs, shapes = len(index.shapes), len(index.digests)
    expected: list[tuple[NDArray[Any], str, tuple[int, ...]]] = [
        (index.shapes, "i4", (glyphs,)),
        (index.signatures, "i1", (shapes, SIDE**2)),
        (index.digests, "u8", (shapes,)),
        (layout.matrices, "f4", (glyphs, 3, 2)),
        (layout.slots, "i8", (glyphs,)),
        (layout.windows, "i4", (shapes, 4)),
    ]
    paged = index.pages[0] == 0 and index.pages[-1] == glyphs and (np.diff(index.pages) >= 0).all()
    return bool(paged) and all((a.dtype, a.shape) == (np.dtype(f"<{k}"), s) for a, k, s in expected)


def extract(index: Index, layout: Layout, pages: Sequence[int]) -> tuple[Index, Layout]:
    """With the other pages empty, and without the shapes that only they use."""
    counts = np.diff(index.pages) * np.isin(np.arange(len(index.pages) - 1), pages)
    kept = np.repeat(counts > 0, np.diff(index.pages))
    used, shapes = np.unique(index.shapes[kept], return_inverse=True)
    inks = [layout.ink(each) for each in used]
    starts, ends = np.cumsum([0, *counts]), np.cumsum([len(each) for each in inks])
    return (
        Index(shapes.astype(np.int32), starts, index.signatures[used], index.digests[used]),
        Layout(
            layout.matrices[kept], layout.slots[kept], layout.windows[used], ends, b"".join(inks)
        ),
    )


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
    names = (field.name for field in fields(kind))  # type: ignore[arg-type]
    return kind(**{name: values[name] for name in names if name in values})
