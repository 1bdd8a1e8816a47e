"""Draw every page in both twins, and compare it with the source's."""

import io
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ownmark import progress
from ownmark.errors import DataError, RefusedError
from ownmark.media.pdf.content import Text, placed
from ownmark.media.pdf.master import Master, press_for
from ownmark.media.pdf.rendering import pages_of
from ownmark.schemes.font import record
from ownmark.schemes.font.shapes import Typefaces

Array = NDArray[Any]

_DPI = 96
_LOOKS = 7, 0.1  # a square of this side may gain or lose this share of full ink
_SUBSTITUTE_LOOKS = 25, 0.2
_LARGE_EM = 50  # pixels. A twin moves further there than a page may. Its specimen was compared


class Surveyed(NamedTuple):
    prints: NDArray[np.void]  # the glyphs that show, in points from the top left corner
    left_alone: int  # how many glyphs are in fonts without twins


def survey(
    content: bytes,
    name: str,
    password: str | None,
    text: Text,
    faces: Typefaces,
    master: Master,
    windows: NDArray[np.int32],
) -> list[Surveyed]:
    files = [io.BytesIO(), io.BytesIO()]
    with press_for(master, name, password) as press:
        for first, file in enumerate(files):  # by turns, so that every switch is tried too
            press.write(((np.arange(len(master.offsets)) + first) % 2).astype(np.uint8), file)
    middles, inked = record.boxes_of(windows).mean(1), windows[:, 2] > 0
    alone = np.array([each.font in faces.left_alone for each in text.shapes])
    counted = alone & [each.code != b" " for each in text.shapes]
    substitute = np.array([each.font.program is None for each in text.shapes]) & ~alone
    pages = []
    with (
        pages_of(content, name, password) as source,
        pages_of(files[0].getvalue(), name, password) as evens,
        pages_of(files[1].getvalue(), name, password) as odds,
    ):
        if not len(source) == len(evens) == len(text.pages):
            raise DataError(f"{name} is damaged: viewers disagree on how many pages it has.")
        for number in progress.track(range(len(source)), "Comparing the twins with the source"):
            prints = placed(text.pages[number], source.as_shown(number))
            if not len(prints):
                pages.append(Surveyed(prints, 0))
                continue
            plain, scale = source.picture(number, _DPI)
            twins = [each.picture(number, _DPI)[0] for each in (evens, odds)]
            shapes = text.sites["shape"][prints["site"]]
            centres = record.on_page(middles[shapes], prints["matrix"]) * scale
            ems = record.ems_of(prints["matrix"]) * scale[0]
            boxes = _boxes(centres, ems * 0.7 + 1, plain)
            looks = _SUBSTITUTE_LOOKS if substitute[shapes].any() else _LOOKS
            if any(_unlike(plain, each, boxes[ems > _LARGE_EM], *looks) for each in twins):
                raise RefusedError(
                    f"Page {number + 1} of {name} would look different in its copies, so none is "
                    "made. Export or print it to a new PDF, and mark that."
                )
            # Text that is covered, or white on white, looks the same in either twin.
            table = cv2.integral((twins[0] != twins[1]).view(np.uint8))
            x0, y0, x1, y1 = boxes.T
            differs = table[y1, x1] - table[y0, x1] - table[y1, x0] + table[y0, x0] > 0
            inside = ((centres >= 0) & (centres < plain.shape[::-1])).all(1)
            shows = inked[shapes] & inside & (alone[shapes] | differs) & (ems > 1)
            pages.append(Surveyed(prints[shows], int(counted[shapes].sum())))
    return pages


def _unlike(plain: Array, twin: Array, exempt: Array, side: int, most: float) -> bool:
    """Ink may move by a pixel, as pdfium snaps each glyph to the grid."""
    near = np.ones((3, 3), np.uint8)
    lost = cv2.subtract(cv2.erode(twin, near), plain)
    stray = cv2.max(lost, cv2.subtract(cv2.erode(plain, near), twin))
    for left, top, right, bottom in exempt:
        stray[top:bottom, left:right] = 0
    return bool(cv2.blur(stray, (side, side)).max() > 255 * most)


def _boxes(centres: Array, reach: Array, picture: Array) -> Array:
    corners = [(centres + side * reach[:, None]).clip(0, picture.shape[::-1]) for side in (-1, 1)]
    return np.hstack(corners).astype(int)
