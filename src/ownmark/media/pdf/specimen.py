"""Each glyph by itself, as a viewer draws it. So nothing here maps a code to an outline."""

import io
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from pikepdf import Dictionary, Pdf

from ownmark.media.pdf.opening import Node
from ownmark.media.pdf.rendering import pages_of

EM = 64
"""Above 50 pixels pdfium fills true outlines. Below, it snaps glyphs to the pixel grid."""

CELL = 160
ORIGIN = np.array([48, 80])
"""Of a glyph, from its cell's top left corner. Vertical writing hangs below and to the left."""

_ROW = 12


def specimens(glyphs: Sequence[tuple[Node, bytes]]) -> Iterator[NDArray[np.uint8]]:
    """The ink of each (font dictionary, code), in a cell."""
    if not glyphs:
        return
    file, side = io.BytesIO(), _ROW * CELL
    with Pdf.new() as pdf:
        for start in range(0, len(glyphs), _ROW**2):
            fonts, content = {}, []
            for at, (font, code) in enumerate(glyphs[start : start + _ROW**2]):
                name = f"/F{font.objgen[0]}"
                fonts[name] = pdf.copy_foreign(font)
                left, top = at % _ROW * CELL, side - at // _ROW * CELL
                content.append(
                    f"q {left} {top - CELL} {CELL} {CELL} re W n BT {name} {EM} Tf "
                    f"{left + ORIGIN[0]} {top - ORIGIN[1]} Td <{code.hex()}> Tj ET Q"
                )
            page = pdf.add_blank_page(page_size=(side, side))
            page.Resources = Dictionary(Font=Dictionary(fonts))
            page.Contents = pdf.make_stream("\n".join(content).encode())
        pdf.save(file, compress_streams=False)
    with pages_of(file.getvalue(), "the specimen") as pages:
        for number in range(len(pages)):
            ink = 255 - pages.picture(number, 72)[0]
            cells = ink.reshape(_ROW, CELL, _ROW, CELL).swapaxes(1, 2).reshape(-1, CELL, CELL)
            yield from cells[: len(glyphs) - number * _ROW**2]
