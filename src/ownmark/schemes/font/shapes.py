"""Make the twins of a document's fonts, and see how each of its shapes is drawn in them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from pikepdf import Dictionary, Pdf

from ownmark import progress
from ownmark.media.pdf import specimen
from ownmark.media.pdf.codes import Font
from ownmark.media.pdf.content import Shape
from ownmark.media.pdf.opening import Node
from ownmark.media.pdf.programs import Deform, UnmarkableError, twins_of
from ownmark.schemes.font import record
from ownmark.schemes.font.signatures import SIDE, signatures

_MOST_CHANGE = 0.4  # of full ink, over a tenth of an em. A twin's own change is under 0.3


@dataclass(frozen=True)
class Drawn:
    """A shape. One that is blank, or too large for a specimen, has no window."""

    window: tuple[int, int, int, int] = (0, 0, 0, 0)
    inks: bytes = b""
    signature: bytes = bytes(SIDE**2)
    differs: bool = False


@dataclass(frozen=True)
class Typefaces:
    twins: dict[Font, list[Node]]
    left_alone: dict[Font, str]  # with the reason
    shapes: list[Drawn]


def make_twins(pdf: Pdf, shapes: Sequence[Shape], deform: Deform) -> Typefaces:
    groups: dict[object, dict[Font, list[bytes]]] = defaultdict(dict)
    for font, code, _ in shapes:
        # Fonts over one TrueType program share its twins, which keep its glyph numbers.
        shared = font.program if "/FontFile2" in font.descriptor else None
        groups[font if shared is None else shared.objgen].setdefault(font, []).append(code)
    twins: dict[Font, list[Node]] = {}
    left_alone: dict[Font, str] = {}
    for used in progress.track(list(groups.values()), "Making twin fonts"):
        try:
            twins |= twins_of(pdf, used, deform)
        except UnmarkableError as error:
            left_alone |= dict.fromkeys(used, str(error))

    sources = {font: pdf.make_indirect(Dictionary(font.source)) for font in (*twins, *left_alone)}
    wanted = [
        (each, code) for font, code, _ in shapes for each in (sources[font], *twins.get(font, ()))
    ]
    cells, drawn = specimen.specimens(wanted), []
    for font, _, _ in shapes:
        plain = next(cells)
        pair = np.stack([next(cells), next(cells)] if font in twins else [plain, plain])
        if font.program is not None and any(_unlike(plain, each) for each in pair):
            left_alone[font] = "its twins would not look like it"
        drawn.append(_drawn(pair))
    drawn = [
        Drawn() if shape.font in twins and shape.font in left_alone else each
        for shape, each in zip(shapes, drawn, strict=True)
    ]
    return Typefaces(
        {f: pair for f, pair in twins.items() if f not in left_alone}, left_alone, drawn
    )


def _unlike(plain: NDArray[np.uint8], twin: NDArray[np.uint8]) -> bool:
    change = cv2.subtract(plain, twin, dtype=cv2.CV_32F)
    return bool(np.abs(cv2.blur(change, (7, 7))).max() > 255 * _MOST_CHANGE)


def _drawn(pair: NDArray[np.uint8]) -> Drawn:
    left, top, width, height = cv2.boundingRect(pair.max(0))
    if not width or min(left, top) == 0 or max(left + width, top + height) == specimen.CELL:
        return Drawn()
    twins = pair[:, top : top + height, left : left + width]
    size = np.array([[width, height]], np.float64)
    ink, em = np.pad(twins.mean(0, np.float32), 12), np.array([float(specimen.EM)])
    (look,) = signatures(ink, 12 + (size - 1) / 2, em, size, blur=0.06 * specimen.EM)
    return Drawn(
        (left, top, width, height),
        record.packed_twins(twins),
        np.rint(127 * look).astype(np.int8).tobytes(),
        bool((twins[0] != twins[1]).any()),
    )
