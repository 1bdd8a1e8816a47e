"""All the reading of a suspect picture or PDF that needs no ledger, here or in a worker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ownmark import progress
from ownmark.errors import DataError
from ownmark.media import forms, parts, pictures
from ownmark.media.brightness import Picture
from ownmark.media.parts import Part
from ownmark.media.sources import File
from ownmark.platform.reports import images as reports
from ownmark.schemes.ring.informed import Original
from ownmark.schemes.ring.reading import may_hold
from ownmark.verifiers.findings import Tested
from ownmark.verifiers.images.searching import Effort, Examination, search
from ownmark.verifiers.images.targets import Target, schemes_in

if TYPE_CHECKING:
    from ownmark.schemes.font.search import Library
    from ownmark.verifiers import documents
    from ownmark.verifiers.pages import Pages

_MOST_SHOWN = 12  # pictures in a report


@dataclass(frozen=True)
class ScanRequest:
    """What is looked for. It holds the images' test bits, and no key that signs or unseals."""

    targets: list[Target]
    library: "Library | None"
    alpha: float
    lone: bool = False  # whether it gets a report even if nobody is named
    original: Original | None = None
    effort: Effort = "every region"
    blind: "Callable[[Pages, int], documents.Examination] | None" = None  # in place of `library`

    def reads_text_of(self, part: Part) -> bool:
        return bool(self.library or self.blind) and not part.on_page

    def read_text(self, pages: "Pages", tests: int) -> "Text":
        from ownmark.verifiers import documents

        if self.blind:
            return self.blind(pages, tests)
        assert self.library
        return documents.look(self.library, pages)


@dataclass(frozen=True)
class PictureScan:
    name: str
    embedded: bool
    text: "Text | None"
    examination: Examination | None
    shown: dict[str, Any] | None  # what a report needs of it


@dataclass
class Scan:
    tests: int  # one for each kind of mark in each part. They share alpha
    pages: "Text | None" = None  # of a PDF
    pictures: list[PictureScan] = field(default_factory=list)
    others: list[Tested] = field(default_factory=list)  # the parts that get no finding


if TYPE_CHECKING:
    Text = documents.Seen | documents.Examination


def scan_file(request: ScanRequest, file: File, password: str | None, intact: bool) -> Scan:
    """`intact` is for an issued file, byte for byte. The first copy in it says whose it is."""
    if not (is_pdf := forms.is_document(file.path)) and intact:  # A copy is one picture.
        with pictures.for_reading(file.path, file.label) as picture:
            request = replace(request, effort="first copy")
            return scan_parts(request, [parts.lone(picture)], file.label)
    if not is_pdf:
        with parts.of_image(file.path, file.label) as found:
            return scan_parts(request, found, file.label)
    from ownmark.media.pdf import opening
    from ownmark.verifiers import pages

    content = opening.content_of(file.path, file.label)
    has_text = bool(request.library or request.blind)
    with pages.of_pdf(content, file.label, password, intact) as drawn:
        if intact and has_text:
            scan = Scan(1)
        else:
            with parts.of_pdf(content, file.label, password) as found:
                scan = scan_parts(request, found, file.label, has_text)
        if has_text:
            scan.pages = request.read_text(drawn, scan.tests)
        else:
            why = "No document has been marked, so only its pictures were read."
            scan.others.append(Tested("text", skipped=why))
    return scan


def scan_parts(request: ScanRequest, found: Sequence[Part], label: str, tests: int = 0) -> Scan:
    """`tests` counts those that are made of the same suspect elsewhere."""
    wanted = [
        each for each in found if each.decode and (request.targets or request.reads_text_of(each))
    ]
    # The count is fixed before any part is scored.
    tests += sum(bool(request.targets) + request.reads_text_of(each) for each in wanted)
    unread = [Tested(p.name, skipped=p.skipped, doubt=p.doubt) for p in found if not p.decode]
    scan, shown = Scan(tests, others=unread), 0
    for part in progress.track(wanted, "Reading pictures") if len(wanted) > 1 else wanted:
        try:
            picture = part.picture()
        except DataError as error:
            scan.others.append(Tested(part.name, doubt=str(error)))
            continue
        if part.band and not any(may_hold(picture, each.template) for each in request.targets):
            scan.others.append(Tested(part.name, schemes_in(request.targets)))
            continue
        first = request.lone and not scan.pictures
        scan.pictures.append(_scan_picture(request, part, picture, label, tests, first, shown))
        shown += bool(scan.pictures[-1].shown)
    return scan


def _scan_picture(
    request: ScanRequest,
    part: Part,
    picture: Picture,
    label: str,
    tests: int,
    first: bool,
    shown: int,
) -> PictureScan:
    text = examination = view = None
    if request.reads_text_of(part):
        from ownmark.verifiers import pages

        text = request.read_text(pages.of_picture(picture, label), tests)
    if request.targets:
        how: dict[str, Any] = {"alpha": request.alpha, "original": request.original}
        examination = search(
            request.targets, picture, label, tests=tests, effort=request.effort, **how
        )
        if first or (examination.leads and shown < _MOST_SHOWN):
            view = reports.shown(examination, picture)
        examination = replace(examination, reading=None, detection=None)  # These are large.
    return PictureScan(part.name, part.embedded, text, examination, view)
