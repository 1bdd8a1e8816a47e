"""Mark a PDF or a text for each recipient."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ownmark import progress
from ownmark.errors import UsageError
from ownmark.media import forms
from ownmark.media.files import scratch_folder
from ownmark.media.pdf import opening
from ownmark.media.sources import File
from ownmark.platform.copies import Copy, Failure
from ownmark.platform.home import Home
from ownmark.platform.marking import DEFAULT_TEMPLATE, Order, outputs, printing
from ownmark.platform.marking.handover import Handover
from ownmark.platform.marking.tickets import Ticket, already_marked, at_a_time
from ownmark.platform.recipients import tidy
from ownmark.registry import draws
from ownmark.registry.records import Patterns
from ownmark.schemes.font import record
from ownmark.schemes.font.preparing import Marks, prepare
from ownmark.verifiers.documents import judge
from ownmark.verifiers.shelf import Shelf

_EARLIER_ALPHA = 1e-4


def mark_document(
    home: Home, source: File, password: str | None, font: str | None, order: Order
) -> Iterator[Copy | Failure]:
    origin, path, crew = source.label, source.path, order.crew
    name = tidy(order.name or path.stem, "name")
    given = opening.content_of(path, origin)
    handover = Handover(home, order, name, origin, hashlib.sha256(given).hexdigest())
    suffix = path.suffix if path.suffix.lower() == ".pdf" else ".pdf"
    fields = outputs.fields(source.folder, path.stem, suffix)
    places = handover.plan(os.fspath(order.out or DEFAULT_TEMPLATE), fields, [".pdf"])
    yield from handover.kept
    if not places:
        return
    if font is not None and not order.batch and not forms.is_plain_text(given, origin):
        raise UsageError(f"--font is for a .txt source. {origin} keeps its own fonts.")
    face = File.of(font) if font and Path(font).expanduser().is_file() else font
    content, password = crew.call(printing.markable, given, origin, password, face)

    ledger, key, digest = handover.ledger, home.key(), hashlib.sha256(content).hexdigest()
    where = {"name": name, "source": digest, "scheme": "font"}
    recorded = bool(ledger.count(Patterns, **where))
    if not order.from_copy and (whose := _earlier_mark(handover, content, password, recorded)):
        raise already_marked(origin, whose)
    prepared = [] if recorded else crew.call(prepare, content, origin, password)
    manifest, drawn = draws.draw(
        key, ledger, name, "font", digest, list(places), lambda _: prepared, tsa=order.tsa
    )
    patterns = next(p for p in ledger.find(Patterns, **where) if p.digest == drawn[0].patterns)
    packed = draws.unseal(key, ledger, patterns, record.unpacked(record.Manifest, manifest).master)
    marks = record.unpacked(Marks, packed)
    for note in _told(marks):
        progress.note(note)

    tickets = [Ticket(each, places[each.recipient], each.key(key)) for each in drawn]
    with handover.run(path.name) as run, scratch_folder() as scratch:
        if not order.batch:
            told = {"pages": marks.shares, "notes": marks.notes}
            run.put("marked.json", json.dumps(told).encode())
        work = partial(printing.copies, packed, origin, password)
        parts = crew.each(work, tickets, scratch, at_a_time(len(packed)))
        for result in handover.deliver(run, parts, len(tickets)):
            if isinstance(result, Copy):
                result = replace(result, pages=marks.shares, notes=marks.notes)
            yield result


def _earlier_mark(
    handover: Handover, content: bytes, password: str | None, recorded: bool
) -> str | None:
    """Whose copy a source already is, if anybody's. Far laxer than an accusation."""
    home, order = handover.home, handover.order
    if issues := handover.ledger.listed(sha256=hashlib.sha256(content).hexdigest()):
        return f"It is the copy issued to {issues[0].recipient}."
    batch = order.batch
    shelf = batch.shelf if batch else Shelf.open(home.key(), handover.ledger, None, home.kept)
    if recorded or not shelf.copies:
        return None
    suspect = content, handover.origin, password
    if batch:
        library = batch.once("library", lambda: order.crew.share(shelf.portable()))
        seen = order.crew.call(printing.glance, library, *suspect)
    else:
        seen = printing.glance(shelf.library, *suspect)
    finding = judge(shelf, seen, _EARLIER_ALPHA).finding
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
