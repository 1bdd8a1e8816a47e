"""From a PDF to its master and its record. This is done once, whoever the recipients are."""

import hashlib
import io
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ownmark.errors import DataError
from ownmark.media.pdf import cleaning, embedded, opening
from ownmark.media.pdf.content import Text
from ownmark.media.pdf.master import make_master
from ownmark.media.pdf.programs import Deform
from ownmark.media.pdf.rendering import pages_of
from ownmark.schemes.font import bits, deformation, record
from ownmark.schemes.font.bits import NO_BIT, PAGE_SHIFT, Slots
from ownmark.schemes.font.record import Index, Layout, Manifest
from ownmark.schemes.font.shapes import Typefaces, make_twins
from ownmark.schemes.font.signatures import SIDE
from ownmark.schemes.font.surveying import survey

MIN_GLYPHS = 80
"""Fewer could not name one of a million copies at 1e-9 with any room."""

_MOST_LISTED = 20


@dataclass(frozen=True)
class Marks:
    """What goes with a master."""

    slots: Slots  # of its sites
    shares: list[float | None]  # of each page's glyphs, those that hold a bit. None without text
    share: float  # of all
    notes: list[str]
    plain: bytes  # the master without its password, for the owner's report. Empty if it has none
    earlier: list[str] | None = None  # the copies that the source holds, if it was searched whole


def prepare(
    content: bytes,
    name: str,
    password: str | None,
    deform: Deform = deformation.twins,
    earlier: list[str] | None = None,
) -> list[bytes]:
    """Its manifest, index, layout and master. The PDF has passed the checks of `opening`."""
    with opening.opened(content, name, password) as pdf:
        unsaved = cleaning.unsaved(pdf)
        text = Text(pdf, name)
        faces = make_twins(pdf, text.shapes, deform)
        notes = _notes(faces) + unsaved
        differs = np.array([each.differs for each in faces.shapes], bool)
        marked = np.flatnonzero(differs[text.sites["shape"]])
        _require_text(len(marked), name, notes)
        master = make_master(pdf, text, faces.twins, marked)
        unlocked = io.BytesIO()
        if pdf.is_encrypted:
            pdf.save(unlocked)

    windows = np.array([each.window for each in faces.shapes], np.int32)
    pages = survey(content, name, password, text, faces, master, windows)
    # A glyph's bit is that of the first place where it shows. One that never does holds none.
    site_slots = np.full(len(text.sites), NO_BIT)
    for number, (prints, _) in reversed(list(enumerate(pages))):
        own = _slots(prints, windows[text.sites["shape"][prints["site"]]])
        site_slots[prints["site"][::-1]] = (number << PAGE_SHIFT | own)[::-1]
    site_slots[~differs[text.sites["shape"]]] = NO_BIT
    _require_text(int((site_slots != NO_BIT).sum()), name, notes)

    notes += _picture_notes(content, name, password)
    counts = [(int((site_slots[p["site"]] != NO_BIT).sum()), others) for p, others in pages]
    shares = [
        round(held / (held + others), 4) if held + others else None for held, others in counts
    ]
    glyphs = np.concatenate([prints for prints, _ in pages])
    inks = [each.inks for each in faces.shapes]
    ends = np.cumsum([len(each) for each in inks])
    layout = Layout(glyphs["matrix"], site_slots[glyphs["site"]], windows, ends, b"".join(inks))
    share = round(sum(held for held, _ in counts) / int(np.sum(counts)), 4)
    marks = Marks(site_slots[marked], shares, share, notes, unlocked.getvalue(), earlier)
    index = Index(
        text.sites["shape"][glyphs["site"]],
        np.cumsum([0, *(len(prints) for prints, _ in pages)]),
        np.frombuffer(b"".join(s.signature for s in faces.shapes), np.int8).reshape(-1, SIDE**2),
        np.frombuffer(b"".join(hashlib.sha256(each).digest()[:8] for each in inks), "<u8"),
    )
    parts = [record.packed(index), record.packed(layout), record.packed(master, marks)]
    digests = [hashlib.sha256(part).hexdigest() for part in parts]
    each_page = [record.page_digest(index, layout, number) for number in range(len(pages))]
    return [record.packed(Manifest(digests[0], digests[1], digests[2], each_page)), *parts]


def _slots(prints: NDArray[np.void], windows: NDArray[np.int32]) -> Slots:
    matrices, boxes = prints["matrix"], record.boxes_of(windows)
    spans = np.stack([record.on_page(boxes[:, side], matrices)[:, 0] for side in (0, 1)], 1)
    return bits.slots_of(np.sort(spans), matrices[:, 2, 1], record.ems_of(matrices))


def _notes(faces: Typefaces) -> list[str]:
    notes = [
        f"{font.name} is not embedded, so copies show {font.lookalike} in its place."
        for font in faces.twins
        if font.program is None
    ]
    notes += [
        f"The font {font.name} is left alone: {why}." for font, why in faces.left_alone.items()
    ]
    return list(dict.fromkeys(notes))


def _picture_notes(content: bytes, name: str, password: str | None) -> list[str]:
    """Only text is marked, so a scan is the same in every copy, whatever is typed over it."""
    with pages_of(content, name, password) as pages:
        placed = [pages.call(embedded.placed_on, number) for number in range(len(pages))]
    # A scan may be stored as layers, each of which covers the same part of the page.
    shares = [sum({e.box: e.area / max(e.page_area, 1) for e in page}.values()) for page in placed]
    numbers = [str(number) for number, share in enumerate(shares, 1) if share > 0.5]
    if not numbers:
        return []
    more = f", and {len(numbers) - _MOST_LISTED} more" * (len(numbers) > _MOST_LISTED)
    return [
        "Pages that are mostly a picture, which is not marked and is the same in every copy: "
        f"{', '.join(numbers[:_MOST_LISTED])}{more}. To trace a scan, mark its pages as images."
    ]


def _require_text(glyphs: int, name: str, notes: list[str]) -> None:
    if glyphs < MIN_GLYPHS:
        causes = [each for each in notes if "left alone" in each][:3]
        raise DataError(
            f"{name} has too little markable text: {glyphs} glyphs, and a mark needs {MIN_GLYPHS}. "
            + (
                f"{' '.join(causes)} Export it again, with its fonts embedded."
                if causes
                else "If it is a scan, or its text is drawn as outlines, mark its pages as images."
            )
        )
