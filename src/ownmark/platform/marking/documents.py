"""Mark a PDF or a text for each recipient."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from math import log10
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ownmark import progress
from ownmark.errors import OutputError, RefusedError, UsageError
from ownmark.keys import Key
from ownmark.media import forms
from ownmark.media.pdf import opening
from ownmark.media.pdf.master import Master, Press, press_for
from ownmark.media.pdf.typesetting import typeset
from ownmark.platform.copies import Copy, Failure
from ownmark.platform.home import Home
from ownmark.platform.marking import DEFAULT_TEMPLATE, Order, outputs
from ownmark.platform.marking.handover import Handover, Made
from ownmark.platform.recipients import tidy
from ownmark.registry import draws
from ownmark.registry.ledger import Ledger
from ownmark.registry.records import Draw, Issue, Patterns
from ownmark.schemes.font import record
from ownmark.schemes.font.bits import NO_BIT, Code
from ownmark.schemes.font.preparing import Marks, prepare
from ownmark.verifiers import pages, suspects
from ownmark.verifiers.documents import examine
from ownmark.verifiers.shelf import Shelf

_EARLIER_ALPHA, _EARLIER_PAGES = 1e-4, 2


def mark_document(
    home: Home, source: str | os.PathLike[str], password: str | None, font: str | None, order: Order
) -> Iterator[Copy | Failure]:
    origin, path = suspects.describe(source), Path(source).expanduser()
    name = tidy(order.name or path.stem, "name")
    content = given = opening.content_of(path, origin)
    fields = {
        "name": name,
        "file": path.name if path.suffix.lower() == ".pdf" else f"{path.stem}.pdf",
    }
    template = os.fspath(order.out or DEFAULT_TEMPLATE)
    places = outputs.plan(template, order.recipients, fields, origin, [".pdf"], force=order.force)
    if forms.is_plain_text(given, origin):
        content = typeset(given, origin, font)
    elif font is not None:
        raise UsageError(f"--font is for a .txt source. {origin} keeps its own fonts.")
    password = opening.password_needed(content, origin, password)
    with opening.opened(content, origin, password) as pdf:
        opening.check_limits(pdf, origin)
        opening.check_markable(pdf, content, origin)

    ledger = home.ledger(create=True)
    key, digest = home.key(), hashlib.sha256(content).hexdigest()
    recorded = ledger.find(Patterns, name=name, source=digest, scheme="font")
    if not order.force and (
        whose := _earlier_mark(home, ledger, content, origin, password, recorded)
    ):
        raise RefusedError(
            f"{origin} is already marked. {whose} A leak of a copy made from it would name "
            "that recipient too. Mark the unmarked source, or use --force."
        )
    prepared = [] if recorded else prepare(content, origin, password)
    manifest, drawn = draws.draw(
        key,
        ledger,
        name,
        "font",
        digest,
        order.recipients,
        lambda _: prepared,
        tsa=order.tsa,
    )
    patterns = ledger.find(Patterns, name=name, source=digest, scheme="font")[0]
    packed = draws.unseal(key, ledger, patterns, record.unpacked(record.Manifest, manifest).master)
    master, marks = record.unpacked(Master, packed), record.unpacked(Marks, packed)
    for note in _told(marks):
        progress.note(note)

    with (
        home.runs.start(f"mark {path.name}") as run,
        press_for(master, origin, password) as press,
        TemporaryDirectory() as scratch,
    ):
        settings = {"source": origin, "name": name, "scheme": "font"}
        run.log(params=settings, tags={"job": "mark", "name": name})
        run.put("marked.json", json.dumps({"pages": marks.shares, "notes": marks.notes}).encode())
        own = hashlib.sha256(given).hexdigest()
        handover = Handover(key, ledger, run, "font", origin, own, order.force)
        printer = _Printer(key, press, marks)

        def make(draw: Draw) -> Made:
            staged = Path(scratch, f"{draw.copy_id}.pdf")
            printer.write(draw, staged)
            return Made(draw, staged, places[draw.recipient], printer.quality)

        for result in handover.in_batches(progress.track(drawn, f"Marking {path.name}"), make):
            if isinstance(result, Copy):
                result = replace(result, pages=marks.shares, notes=marks.notes)
            yield result


class _Printer:
    def __init__(self, key: Key, press: Press, marks: Marks) -> None:
        self._key, self._press = key, press
        self._shown = marks.slots != NO_BIT
        self._code = Code(marks.slots[self._shown])
        glyphs = int(self._shown.sum())
        self.quality = {
            "pages": float(len(marks.shares)),
            "glyphs": float(glyphs),
            "marked": marks.share,
            "log10_p": round(-glyphs * log10(2), 1),
        }

    def write(self, draw: Draw, staged: Path) -> None:
        bits = np.zeros(len(self._shown), np.uint8)
        bits[self._shown] = self._code.bits(draw.key(self._key), draw.patterns)
        try:
            self._press.write(bits, staged)
            saved = self._press.read(staged)
        except OSError as error:
            raise OutputError(f"{staged} cannot be written: {error.strerror}.") from error
        if saved is None or (saved != bits).any():
            raise RefusedError("the mark does not read back from the saved file.")


def _earlier_mark(
    home: Home,
    ledger: Ledger,
    content: bytes,
    origin: str,
    password: str | None,
    recorded: list[Patterns],
) -> str | None:
    """Whose copy a source already is, if anybody's. Far laxer than an accusation."""
    if issues := ledger.find(Issue, sha256=hashlib.sha256(content).hexdigest()):
        return f"It is the copy issued to {issues[0].recipient}."
    shelf = Shelf.open(home.key(), ledger, None, home.kept)
    if recorded or not shelf.copies:
        return None
    with pages.of_pdf(content, origin, password) as suspect:
        first = replace(suspect, pictures=islice(suspect.pictures, _EARLIER_PAGES))
        finding = examine(shelf, first, _EARLIER_ALPHA).finding
    return finding.headline if finding.matches else None


def _told(marks: Marks) -> Iterator[str]:
    yield from marks.notes
    partly = [
        f"{number} (no text)" if share is None else f"{number} ({int(100 * share)}%)"
        for number, share in enumerate(marks.shares, 1)
        if share != 1
    ]
    if partly:
        more = f", and {len(partly) - 20} more" * (len(partly) > 20)
        yield f"Pages not wholly marked: {', '.join(partly[:20])}{more}."
