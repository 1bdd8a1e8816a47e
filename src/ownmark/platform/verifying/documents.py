"""Verify a PDF, or a picture of a document."""

import hashlib
from dataclasses import replace
from typing import Any

from ownmark.media.files import write_atomically
from ownmark.media.pdf import opening
from ownmark.media.sources import File
from ownmark.platform.home import Home
from ownmark.platform.reports import documents as reports
from ownmark.platform.verifying import Inquiry, logged, require_copies, with_case
from ownmark.verifiers.documents import Examination, Seen, examine, examine_blindly, judge
from ownmark.verifiers.findings import Finding
from ownmark.verifiers.pages import of_pdf
from ownmark.verifiers.shelf import Shelf


def verify_document(home: Home, file: File, inquiry: Inquiry, password: str | None) -> Finding:
    content = opening.content_of(file.path, file.label)
    digest, case = (
        hashlib.sha256(content).hexdigest(),
        {"suspect": file.again, "password": password},
    )
    ledger = home.ledger()
    with of_pdf(content, file.label, password, bool(ledger.listed(sha256=digest))) as suspect:
        require_copies(home, ledger, "document", inquiry.name)
        shelf = Shelf.open(home.key(), ledger, inquiry.name, home.kept)
        examination = (examine_blindly if inquiry.blind else examine)(shelf, suspect, inquiry.alpha)
    return reported(home, shelf, examination, digest, case)


def judged(
    home: Home, shelf: Shelf, seen: Seen, alpha: float, digest: str, case: dict[str, Any]
) -> Finding:
    return reported(home, shelf, judge(shelf, seen, alpha), digest, case)


def reported(
    home: Home, shelf: Shelf, examination: Examination, digest: str | None, case: dict[str, Any]
) -> Finding:
    """MLflow gets a report without the page. The one with it stays beside the key."""
    finding = replace(examination.finding, sha256=digest)
    finding = logged(home, shelf.ledger, finding, lambda f: reports.in_clear(f, shelf, examination))
    if not examination.readings or (home.in_batch and not finding.matches):
        return finding
    report, path = reports.for_owner(finding, shelf, examination), home.report(finding.run_id or "")
    write_atomically(path, report.encode(), replace=True, mode=0o600)
    pages = {hit.draw.copy_id: [each.page for each in hit.readings] for hit in examination.hits}
    return with_case(
        home, replace(finding, owner_report=str(path)), report, case | {"pages": pages}
    )
