"""Tell from a PDF's instructions alone which pages could show text from a copy.

Re-saving or re-printing leaves such text in one of three forms. It is still text, whose font
changes every few glyphs. Or its glyphs have become outlines. Or it is part of a picture.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from pikepdf import Array, Dictionary, Name, Pdf, Stream, String

from ownmark.media.pdf.opening import Node, entry, form_called, instructions

# A copy can be named from about 20 glyphs, and changes its font after every second one.
_SWITCHES, _BYTES_BETWEEN = 8, 8
_LEAST_SEGMENTS = 160
_OPERATORS = "Tf Tj TJ ' \" Do l c v y BI ID EI"


@dataclass
class _Drawing:
    """What a page draws, with its forms."""

    runs: list[int] = field(default_factory=list)  # the bytes of text between changes of font
    font: object = None
    segments: int = 0
    opaque: bool = False  # whether it has a picture, or anything else that could be any shape

    def may_hold_twins(self) -> bool:
        ends = np.cumsum([0, *self.runs])
        spans = ends[_SWITCHES:] - ends[:-_SWITCHES]
        alternates = bool((spans <= _SWITCHES * _BYTES_BETWEEN).any())
        return self.opaque or alternates or self.segments >= _LEAST_SEGMENTS


def pages_that_may_hold_twins(pdf: Pdf) -> Iterator[int]:
    """Yield their numbers. The PDF has passed `opening.check_limits`."""
    pictures: set[tuple[int, int]] = set()  # A logo is read only on the first page that has it.
    for number, page in enumerate(pdf.pages):
        drawing = _Drawing()
        _follow(page.obj, page.obj.get("/Resources"), drawing, pictures)
        notes = page.obj.get("/Annots")
        stamped = isinstance(notes, Array) and any(entry(each, "/AP") for each in notes)
        if stamped or drawing.may_hold_twins():
            yield number


def _follow(
    owner: Node, resources: Node, drawing: _Drawing, pictures: set[tuple[int, int]]
) -> None:
    patterns = entry(resources, "/Pattern").values()
    drawing.opaque |= any(isinstance(each, Stream) for each in patterns)
    font = None
    for call in instructions(owner, _OPERATORS):
        operator, operands = str(call.operator), call.operands
        if operator == "Tf" and operands:
            font = operands[0]
        elif operator in ("Tj", "TJ", "'", '"') and operands:
            shown = operands[-1] if isinstance(operands[-1], Array) else operands[-1:]
            if font != drawing.font or not drawing.runs:
                drawing.font = font
                drawing.runs.append(0)
            drawing.runs[-1] += sum(len(bytes(s)) for s in shown if isinstance(s, String))
        elif operator == "Do":
            _call(operands, resources, drawing, pictures)
        elif operator == "INLINE IMAGE":
            drawing.opaque = True
        else:
            drawing.segments += 1
    fonts = entry(resources, "/Font").values()
    drawing.opaque |= any(isinstance(f, Dictionary) and "/CharProcs" in f for f in fonts)


def _call(
    operands: Node, resources: Node, drawing: _Drawing, pictures: set[tuple[int, int]]
) -> None:
    if (form := form_called(operands, resources)) is not None:
        _follow(form, form.get("/Resources", resources), drawing, pictures)
    elif operands and isinstance(operands[0], Name):
        picture = entry(resources, "/XObject").get(operands[0])
        if isinstance(picture, Stream):
            drawing.opaque |= picture.objgen not in pictures
            pictures.add(picture.objgen)
