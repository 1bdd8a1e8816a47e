"""Verify a PDF, or a picture of a document."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ownmark.errors import DataError
from ownmark.media import forms
from ownmark.media.brightness import Picture, reduced, whole
from ownmark.media.files import write_atomically
from ownmark.media.pdf import opening
from ownmark.media.pdf.rendering import pages_of
from ownmark.platform.home import Home
from ownmark.platform.reports import documents as reports
from ownmark.platform.verifying import Inquiry, logged, require_copies
from ownmark.registry.ledger import Ledger
from ownmark.verifiers import suspects
from ownmark.verifiers.documents import Examination, Suspect, examine, examine_blindly
from ownmark.verifiers.findings import Finding
from ownmark.verifiers.shelf import Shelf

_DPI = 200
_MOST_PIXELS = 50_000_000


def verify_document(
    home: Home, thing: str | os.PathLike[str], inquiry: Inquiry, password: str | None
) -> Finding:
    label = suspects.describe(thing)
    content = opening.content_of(Path(thing).expanduser(), label)
    with pdf_suspect(content, label, password) as suspect:
        ledger = home.ledger()
        require_copies(home, ledger, "document", inquiry.name)
        shelf, examination = examined(home, ledger, suspect, inquiry)
    return reported(home, shelf, examination, hashlib.sha256(content).hexdigest())


def examined(
    home: Home, ledger: Ledger, suspect: Suspect, inquiry: Inquiry, schemes: int = 1
) -> tuple[Shelf, Examination]:
    shelf = Shelf.open(home.key(), ledger, inquiry.name, home.kept)
    if inquiry.blind:
        return shelf, examine_blindly(shelf, suspect, inquiry.alpha)
    return shelf, examine(shelf, suspect, inquiry.alpha, schemes)


def reported(home: Home, shelf: Shelf, examination: Examination, digest: str | None) -> Finding:
    """MLflow gets a report without the page. The one with it stays beside the key."""

    def private(finding: Finding) -> Finding:
        if not examination.readings:
            return finding
        path = home.path / "reports" / f"{finding.run_id}.html"
        page = reports.for_owner(finding, shelf, examination)
        write_atomically(path, page.encode(), replace=True, mode=0o600)
        return replace(finding, owner_report=str(path))

    finding = replace(examination.finding, sha256=digest)
    return private(logged(home, finding, lambda f: reports.in_clear(f, shelf, examination)))


def picture_suspect(picture: Picture, label: str) -> Suspect:
    factor = max(np.sqrt(np.prod(picture.size, dtype=float) / _MOST_PIXELS), 1)
    brightness = picture.brightness(whole(picture), reduced(picture.size, factor))
    return Suspect(label, [(0, brightness)], 1)


@contextmanager
def pdf_suspect(content: bytes, label: str, password: str | None) -> Iterator[Suspect]:
    """It is drawn, so that a re-printed or scanned PDF is read like one of ours."""
    if forms.is_plain_text(content, label):
        raise DataError(f"{label} is plain text, which has no fonts and so no mark.")
    password = opening.password_needed(content, label, password)
    with opening.opened(content, label, password) as pdf:
        opening.check_limits(pdf, label)
    with pages_of(content, label, password) as pages:
        order = _spread(len(pages))
        drawn = ((n, pages.picture(n, _DPI)[0].astype(np.float32)) for n in order)
        yield Suspect(label, drawn, len(pages))


def _spread(count: int) -> list[int]:
    """An order in which any first few cover the whole: by their reversed binary digits."""
    return sorted(range(count), key=lambda number: f"{number:016b}"[::-1])
