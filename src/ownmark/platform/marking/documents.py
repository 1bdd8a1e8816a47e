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
from ownmark.platform.marking.earlier import copies_in_pdf
from ownmark.platform.marking.handover import Handover
from ownmark.platform.marking.tickets import Ticket, at_a_time
from ownmark.platform.recipients import tidy
from ownmark.registry import draws
from ownmark.registry.records import Patterns
from ownmark.schemes.font import record
from ownmark.schemes.font.deformation import twins
from ownmark.schemes.font.preparing import Marks, prepare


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
    recorded = ledger.find(Patterns, **where)
    packed = _master(handover, recorded[-1]) if recorded else b""
    earlier = record.unpacked(Marks, packed).earlier if recorded else None
    if earlier is None:
        earlier = copies_in_pdf(handover, content, password)
    handover.check_earlier(earlier)
    prepared = [] if recorded else crew.call(prepare, content, origin, password, twins, earlier)
    _, drawn = draws.draw(
        key, ledger, name, "font", digest, list(places), lambda _: prepared, tsa=order.tsa
    )
    patterns = next(p for p in ledger.find(Patterns, **where) if p.digest == drawn[0].patterns)
    if [patterns] != recorded[-1:]:
        packed = _master(handover, patterns)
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
                result = replace(result, pages=marks.shares, notes=[*marks.notes, *result.notes])
            yield result


def _master(handover: Handover, patterns: Patterns) -> bytes:
    unseal = partial(draws.unseal, handover.home.key(), handover.ledger, patterns)
    return unseal(record.unpacked(record.Manifest, unseal()).master)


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
