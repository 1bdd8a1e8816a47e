"""Mark a photo or a scene for each recipient."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ownmark.errors import UsageError
from ownmark.keys import Key
from ownmark.media import forms, pictures, previews, sidecars
from ownmark.media.files import scratch_folder, sha256_of
from ownmark.media.sources import File
from ownmark.platform.copies import Copy, Failure
from ownmark.platform.home import Home
from ownmark.platform.marking import DEFAULT_TEMPLATE, Order, earlier, outputs
from ownmark.platform.marking.canvas import Canvas, MarkedError
from ownmark.platform.marking.handover import Handover
from ownmark.platform.marking.tickets import Made, Ticket, at_a_time
from ownmark.platform.recipients import tidy
from ownmark.registry import draws
from ownmark.registry.records import Draw, Original
from ownmark.schemes import SCHEMES
from ownmark.schemes.rdwt.payload import check_message
from ownmark.schemes.ring.template import Template, template_of


def mark_image(
    home: Home,
    source: File,
    bands: str | Sequence[int] | None,
    max_change: float | None,
    message: str | None,
    order: Order,
) -> Iterator[Copy | Failure]:
    if SCHEMES[order.scheme].message:
        message = message or ""  # never None, so that its bits are not those of a ring copy
        check_message(message)
    name = tidy(order.name or draws.IMAGES, "name")
    scene, digest = pictures.is_scene(source.path, source.label), sha256_of(source.path)
    with scratch_folder() as scratch:
        handed, notes = previews.clean_sidecars(source.sidecars if scene else [], scratch)
        beside = partial(_sidecars, source, handed)
        handover = Handover(home, order, name, source.label, digest, message, beside)
        places = _plan(handover, source, scene)
        yield from handover.kept
        if not places:
            return
        saved_as = forms.FORM_OF_SUFFIX[Path(next(iter(places.values()))).suffix.lower()]
        if order.batch and not scene:
            bands = max_change = None
        with Canvas(source, scene, saved_as, _band_numbers(bands), max_change, notes) as canvas:
            with suppress(MarkedError):
                yield from _copies(handover, canvas, digest, places, None)
                return
            # That was a quick look, perhaps in a worker. This one decides.
            canvas.earlier = None
            held = [each.copy_id for each in handover.ledger.listed(sha256=digest)]
            held = held or earlier.copies_in_picture(handover, canvas.picture)
            handover.check_earlier(held)
            yield from _copies(handover, canvas, digest, places, held)


def _copies(
    handover: Handover, canvas: Canvas, digest: str, places: dict[str, str], held: list[str] | None
) -> Iterator[Copy | Failure]:
    """`held` has the copies that the source holds, or is None if it is yet to be searched."""
    order, name, batch = handover.order, handover.name, handover.order.batch
    if not batch:  # where a worker does it. Here, a bad source leaves no trace in the ledger
        canvas.check()
    ledger, key = handover.ledger, handover.home.key()
    recorded = ledger.find(Original, name=name, source=digest)
    if held is None and not any(each.unmarked for each in recorded):
        if ledger.listed(sha256=digest):
            raise MarkedError
        canvas.earlier = earlier.traces_for(handover)
    if batch:
        batch.once(f"template {name}", lambda: _drawn(handover, draws.SHARED, []))
    else:
        canvas.check()
    template, drawn = _drawn(handover, digest, list(places))

    def with_thumbnail(made: Made) -> tuple[list[Original], dict[str, bytes]]:
        if recorded or not made.thumbnail:
            return [], {}
        thumbnail, step = made.thumbnail
        own = hashlib.sha256(thumbnail).hexdigest()
        recorded.append(Original(**made.draw.subject(), digest=own, step=step, unmarked=not held))
        return recorded, {own: recorded[0].key(key).seal(thumbnail)}

    worded = SCHEMES[order.scheme].message
    message_key = draws.drawing_key(key, name, drawn[0].generation) if worded else None
    tickets = [Ticket(d, places[d.recipient], template.test_bits(d.key(key))) for d in drawn]
    path = canvas.source.path
    with handover.run(path.name) as run, scratch_folder() as scratch:
        work = partial(canvas.copies, order.crew.share(template), message_key)
        parts = order.crew.each(work, tickets, scratch, at_a_time(path.stat().st_size))
        yield from handover.deliver(run, parts, 0 if canvas.scene else len(drawn), with_thumbnail)


def _drawn(handover: Handover, digest: str, recipients: list[str]) -> tuple[Template, list[Draw]]:
    def new_template(key: Key) -> list[bytes]:
        return [Template.draw(key).content]

    order = handover.order
    subject = handover.name, order.scheme, digest, recipients
    content, drawn = draws.draw(
        handover.home.key(), handover.ledger, *subject, new_template, handover.message, order.tsa
    )
    return template_of(content), drawn


def _plan(handover: Handover, source: File, scene: bool) -> dict[str, str]:
    path, form = source.path, pictures.form_of(source.path, source.label)
    usual = forms.SAVED_INSTEAD.get(form, form)
    fits = forms.FORM_OF_SUFFIX.get(path.suffix.lower()) == usual
    stem = path.stem if path.suffix.lower() in forms.FORM_OF_SUFFIX else path.name
    suffix = path.suffix if fits else forms.SUFFIXES[usual][0]
    written = [usual] if scene or form == "DICOM" else ["JPEG", "PNG", "WebP", "TIFF"]
    suffixes = [ending for each in written for ending in forms.SUFFIXES[each]]
    template = os.fspath(handover.order.out or DEFAULT_TEMPLATE)
    return handover.plan(template, outputs.fields(source.folder, stem, suffix), suffixes)


def _sidecars(source: File, files: dict[Path, Path], output: str) -> dict[str, Path]:
    places = {sidecars.renamed(each.name, source.path.name, output): each for each in files}
    return {to: files[file] for to, file in places.items() if Path(to).resolve() != file.resolve()}


def _band_numbers(bands: str | Sequence[int] | None) -> list[int] | None:
    if bands is None:
        return None
    text = bands if isinstance(bands, str) else ",".join(map(str, bands))
    spans = [re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", part.strip()) for part in text.split(",")]
    numbers = [
        n for each in spans if each for n in range(int(each[1]), int(each[2] or each[1]) + 1)
    ]
    if not (numbers and all(spans)):
        raise UsageError(f"--bands {text} is not a list of band numbers, such as 1,2,3 or 1-6.")
    return numbers
