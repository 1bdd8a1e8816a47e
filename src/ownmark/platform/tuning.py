"""Fine-tune the blind reader's decoder on the user's own scans."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ownmark.errors import DataError
from ownmark.media.brightness import Plane
from ownmark.media.listing import Listing
from ownmark.media.pdf import opening
from ownmark.media.sources import Item
from ownmark.platform.home import Home
from ownmark.platform.kinds import kind_of
from ownmark.platform.verifying import require_copies
from ownmark.platform.verifying.images import opened
from ownmark.registry.draws import SHARED
from ownmark.registry.records import Decoder
from ownmark.schemes import SCHEMES
from ownmark.schemes.font import blind, record
from ownmark.schemes.font.bits import Code
from ownmark.schemes.font.training import tuning
from ownmark.significance import DEFAULT_ALPHA
from ownmark.verifiers import suspects
from ownmark.verifiers.documents import Hit, examine
from ownmark.verifiers.pages import Pages, of_pdf, of_picture
from ownmark.verifiers.shelf import Shelf

MIN_GLYPHS = 500
_SAME_GLYPH = 0.15  # em


@dataclass(frozen=True)
class Tuning:
    glyphs: int
    held_out: int
    before: float  # the share of held-out bits that are read right
    after: float
    kept: bool  # whether --blind now uses it
    run_id: str

    def to_dict(self) -> dict[str, Any]:
        return {"schema": 1, **asdict(self)}

    @property
    def summary(self) -> str:
        outcome = "--blind now uses it" if self.kept else "It is no better, so it is not kept"
        return (
            f"Tuned on {self.glyphs - self.held_out} glyphs. Of {self.held_out} others it reads "
            f"{self.after:.1%} right, from {self.before:.1%}. {outcome}."
        )


def tune(home: Home, scans: Sequence[str | os.PathLike[str]], password: str | None) -> Tuning:
    ledger, key = home.ledger(), home.key()
    require_copies(home, ledger, "document", None)
    shelf = Shelf.open(key, ledger, None, home.kept)
    decoder, seen = shelf.decoder()
    cells: list[Plane] = []
    bits: list[NDArray[np.uint8]] = []
    for item in Listing.of(scans).items:
        count, scan = len(bits), item.label
        for _, picture in _pictures(item, password):
            hits = examine(shelf, Pages(scan, [(0, picture)], 1), DEFAULT_ALPHA).hits
            if len(hits) == 1 and (page := _upright(blind.cut(picture), hits[0])):
                rows, labels = _labelled(shelf, hits[0], page)
                cells.append(page.cells[rows])
                bits.append(labels)
                seen.add(hits[0].draw.copy_id)
        if len(bits) == count:
            raise DataError(
                f"{suspects.describe(scan)} is not a readable scan of one of our copies. Mark a "
                "document for yourself, print it, and scan whole pages."
            )
    if (glyphs := sum(map(len, bits))) < MIN_GLYPHS:
        raise DataError(f"The scans show {glyphs} marked glyphs. Tuning needs {MIN_GLYPHS}.")

    with home.runs.start("tune decoder") as run:
        tuned = tuning.tune(decoder, np.concatenate(cells), np.concatenate(bits))
        if kept := tuned.after > tuned.before:
            content = tuned.decoder.content
            entry = Decoder(
                name="decoder",
                generation=1,
                source=SHARED,
                scheme="font",
                format=SCHEMES["font"].format,
                digest=hashlib.sha256(content).hexdigest(),
                seen=tuple(sorted(seen)),
            )
            ledger.append(key, [entry], {entry.digest: entry.key(key).seal(content)})
        metrics = {"glyphs": glyphs, "before": tuned.before, "after": tuned.after}
        run.log(metrics=metrics, tags={"job": "tune", "kept": kept})
    return Tuning(glyphs, tuned.held_out, tuned.before, tuned.after, kept, run.id)


def _pictures(item: Item, password: str | None) -> Iterator[tuple[int, Plane]]:
    with item.fetched() as scan:
        if kind_of(scan) == "document":
            with of_pdf(opening.content_of(scan.path, scan.label), scan.label, password) as suspect:
                yield from suspect.pictures
        else:
            with opened(scan) as (picture, _):
                yield from of_picture(picture, scan.label).pictures


def _upright(pages: Iterator[blind.Page], hit: Hit) -> blind.Page | None:
    across, up = hit.readings[0].matrices[:, :2].mean(0)
    if np.linalg.det([across, up]) > 0:
        return None  # The blind reader takes no mirrored page.
    return next((page for page in pages if page.across @ across > 0.7 * np.hypot(*across)), None)


def _labelled(
    shelf: Shelf, hit: Hit, page: blind.Page
) -> tuple[NDArray[np.intp], NDArray[np.uint8]]:
    """The blind reader's cuts that are marked glyphs, and their true bits."""
    reading, library = hit.readings[0], shelf.library
    shapes = library.indexes[reading.document].shapes[reading.glyphs]
    middles = record.boxes_of(library.layout(reading.document).windows[shapes]).mean(1)
    distances, rows = KDTree(page.centres).query(record.on_page(middles, reading.matrices))
    near = distances < _SAME_GLYPH * record.ems_of(reading.matrices)
    return rows[near], Code(reading.slots[near]).bits(hit.draw.key(shelf.key), hit.draw.patterns)
