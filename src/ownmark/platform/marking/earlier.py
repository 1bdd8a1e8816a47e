"""Search a source's pictures and pages for our own copies. It is far laxer than an accusation."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ownmark.errors import DataError, RefusedError
from ownmark.media import parts
from ownmark.media.brightness import Picture
from ownmark.registry.records import Draw
from ownmark.schemes.ring import reading
from ownmark.schemes.ring.template import Template
from ownmark.verifiers.images.searching import Effort, search
from ownmark.verifiers.images.targets import load_targets, templates

if TYPE_CHECKING:
    from ownmark.platform.marking.handover import Handover
    from ownmark.schemes.font.search import Library
    from ownmark.verifiers.shelf import Shelf

_ALPHA = 1e-4


@dataclass(frozen=True)
class Traces:
    """What all copies share. A worker can look for it quickly, with no copy's bits."""

    templates: Sequence[Template] = ()
    library: "Library | None" = None

    def seem_in(self, picture: Picture) -> bool:
        planes = picture, *parts.bands_of(picture)
        if any(reading.may_hold(plane, each) for plane in planes for each in self.templates):
            return True
        if not self.library:
            return False
        from ownmark.verifiers import documents, pages

        return bool(documents.look(self.library, pages.of_picture(picture, "")).pages)


def traces_for(handover: "Handover") -> Traces:
    shelf = _shelf(handover)
    return Traces(_templates(handover), _library(handover, shelf) if shelf else None)


def copies_in_picture(handover: "Handover", picture: Picture) -> list[str]:
    """Return the ids of the images' and the documents' copies that it shows."""
    ours = Traces(_templates(handover))
    planes = picture, *filter(ours.seem_in, parts.bands_of(picture))
    copies = [copy for each in planes for copy in _image_copies(handover, each)]
    if shelf := _shelf(handover):
        from ownmark.verifiers import documents, pages

        page = documents.examine(shelf, pages.of_picture(picture, handover.origin), _ALPHA)
        copies += [each.copy for each in page.finding.matches]
    return copies


def copies_in_pdf(handover: "Handover", content: bytes, password: str | None) -> list[str]:
    """Return the ids of the documents' and the images' copies that it holds."""
    source = handover, content, password
    return _copies_on_pages(*source) + _copies_in_pictures(*source)


def _copies_on_pages(handover: "Handover", content: bytes, password: str | None) -> list[str]:
    from ownmark.platform.marking.printing import search_source
    from ownmark.verifiers.documents import judge

    issues = handover.ledger.listed(sha256=hashlib.sha256(content).hexdigest())
    copies, order = [each.copy_id for each in issues], handover.order
    if (copies and not order.from_copy) or not (shelf := _shelf(handover)):
        return copies
    given = _library(handover, shelf), content, handover.origin, password
    seen = order.crew.call(search_source, *given) if order.batch else search_source(*given)
    matches = judge(shelf, seen, _ALPHA).finding.matches if seen else ()
    return copies + [each.copy for each in matches]


def _copies_in_pictures(handover: "Handover", content: bytes, password: str | None) -> list[str]:
    if not (ours := _templates(handover)):
        return []
    source = content, handover.origin, password
    if not (names := handover.order.crew.call(_suspicious_pictures, Traces(ours), *source)):
        return []
    with parts.of_pdf(*source) as found:
        pictures = (each.picture() for each in found if each.name in names)
        return [copy for picture in pictures for copy in _image_copies(handover, picture)]


def _suspicious_pictures(
    traces: Traces, content: bytes, label: str, password: str | None
) -> set[str]:
    names = set()
    with parts.of_pdf(content, label, password) as found:
        for part in found:
            with suppress(DataError):  # What cannot be decoded here cannot be read in a leak.
                if part.decode and traces.seem_in(part.picture()):
                    names.add(part.name)
    return names


def _image_copies(handover: "Handover", picture: Picture) -> list[str]:
    if not (targets := load_targets(handover.home.key(), handover.ledger)):
        return []
    every = handover.order.from_copy  # Each must be recorded. One is enough to refuse.
    effort: Effort = "every reading" if every else "first copy"
    examination = search(targets, picture, handover.origin, alpha=_ALPHA, effort=effort)
    if examination.finding.name and not (examination.leads or every):
        raise RefusedError(
            f"{handover.origin} is already marked. It carries our template, though too faintly "
            "to say whose copy it is. Mark the unmarked source, or use --from-copy."
        )
    return [lead.copy for lead in examination.leads]


def _templates(handover: "Handover") -> list[Template]:
    if batch := handover.order.batch:
        return batch.templates
    return list(templates(handover.home.key(), handover.ledger).values())


def _library(handover: "Handover", shelf: "Shelf") -> "Library":
    """A batch sends it to each of its workers once."""
    if batch := handover.order.batch:
        return batch.once("library", lambda: handover.order.crew.share(shelf.portable()))
    return shelf.library


def _shelf(handover: "Handover") -> "Shelf | None":
    if not handover.ledger.count(Draw, scheme="font"):
        return None
    from ownmark.verifiers.shelf import Shelf

    if batch := handover.order.batch:
        return batch.shelf if batch.shelf.copies else None
    return Shelf.open(handover.home.key(), handover.ledger, None, handover.home.kept)
