"""Verify a PDF, or a picture of a document."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from ownmark.media.files import write_atomically
from ownmark.media.pdf import opening
from ownmark.platform.home import Home
from ownmark.platform.reports import documents as reports
from ownmark.platform.verifying import Inquiry, logged, require_copies, with_case
from ownmark.registry.ledger import Ledger
from ownmark.verifiers import suspects
from ownmark.verifiers.documents import Examination, examine, examine_blindly
from ownmark.verifiers.findings import Finding
from ownmark.verifiers.pages import Pages, of_pdf
from ownmark.verifiers.shelf import Shelf


def verify_document(
    home: Home, thing: str | os.PathLike[str], inquiry: Inquiry, password: str | None
) -> Finding:
    label, path = suspects.describe(thing), Path(thing).expanduser()
    content = opening.content_of(path, label)
    with of_pdf(content, label, password) as suspect:
        ledger = home.ledger()
        require_copies(home, ledger, "document", inquiry.name)
        shelf, examination = examined(home, ledger, suspect, inquiry)
    digest = hashlib.sha256(content).hexdigest()
    return reported(
        home, shelf, examination, digest, {"suspect": path.absolute(), "password": password}
    )


def examined(
    home: Home, ledger: Ledger, suspect: Pages, inquiry: Inquiry, schemes: int = 1
) -> tuple[Shelf, Examination]:
    shelf = Shelf.open(home.key(), ledger, inquiry.name, home.kept)
    if inquiry.blind:
        return shelf, examine_blindly(shelf, suspect, inquiry.alpha)
    return shelf, examine(shelf, suspect, inquiry.alpha, schemes)


def reported(
    home: Home, shelf: Shelf, examination: Examination, digest: str | None, case: dict[str, Any]
) -> Finding:
    """MLflow gets a report without the page. The one with it stays beside the key."""
    finding = replace(examination.finding, sha256=digest)
    finding = logged(home, shelf.ledger, finding, lambda f: reports.in_clear(f, shelf, examination))
    if not examination.readings:
        return finding
    report, path = reports.for_owner(finding, shelf, examination), home.report(finding.run_id or "")
    write_atomically(path, report.encode(), replace=True, mode=0o600)
    pages = {hit.draw.copy_id: [each.page for each in hit.readings] for hit in examination.hits}
    return with_case(
        home, replace(finding, owner_report=str(path)), report, case | {"pages": pages}
    )
