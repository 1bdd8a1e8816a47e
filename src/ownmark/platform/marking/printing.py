"""The heavy work on a document, in this process or in a worker."""

from collections.abc import Iterator, Sequence
from math import log10
from pathlib import Path

import numpy as np

from ownmark.errors import OutputError, RefusedError
from ownmark.media import forms
from ownmark.media.pdf import opening
from ownmark.media.pdf.master import Master, press_for
from ownmark.media.pdf.screening import pages_that_may_hold_twins
from ownmark.media.pdf.typesetting import typeset
from ownmark.media.sources import File
from ownmark.platform.marking.tickets import Made, Ticket, Unmade, attempted
from ownmark.schemes.font import record
from ownmark.schemes.font.bits import NO_BIT, Code
from ownmark.schemes.font.preparing import Marks
from ownmark.schemes.font.search import Library
from ownmark.verifiers import documents, pages


def markable(
    content: bytes, label: str, password: str | None, font: File | str | None
) -> tuple[bytes, str | None]:
    """The PDF to mark, and the password if it needs one."""
    if forms.is_plain_text(content, label):
        content = typeset(content, label, str(font.path) if isinstance(font, File) else font)
    return content, opening.checked(content, label, password, markable=True)


def search_source(
    library: Library, content: bytes, label: str, password: str | None
) -> documents.Seen | None:
    """Read the pages of a source that could hold a copy, if there are any."""
    with opening.opened(content, label, password) as pdf:
        numbers = list(pages_that_may_hold_twins(pdf))
    if not numbers:
        return None
    with pages.of_pdf(content, label, password, only=numbers) as suspect:
        return documents.look(library, suspect)


def copies(
    packed: bytes, label: str, password: str | None, tickets: Sequence[Ticket], scratch: Path
) -> Iterator[Made | Unmade]:
    master, marks = record.unpacked(Master, packed), record.unpacked(Marks, packed)
    shown = marks.slots != NO_BIT
    code, glyphs = Code(marks.slots[shown]), int(shown.sum())
    quality = {
        "pages": float(len(marks.shares)),
        "glyphs": float(glyphs),
        "marked": marks.share,
        "log10_p": round(-glyphs * log10(2), 1),
    }

    def make(ticket: Ticket) -> Made:
        staged, bits = scratch / f"{ticket.draw.copy_id}.pdf", np.zeros(len(shown), np.uint8)
        bits[shown] = code.bits(ticket.secret, ticket.draw.patterns)
        try:
            press.write(bits, staged)
            saved = press.read(staged)
        except OSError as error:
            raise OutputError(f"{staged} cannot be written: {error.strerror}.") from error
        if saved is None or (saved != bits).any():
            raise RefusedError("the mark does not read back from the saved file.")
        return Made(ticket.draw, File(staged), ticket.output, quality, notes=press.notes)

    with press_for(master, label, password) as press:
        yield from attempted(make, tickets)
