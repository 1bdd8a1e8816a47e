"""What pictures and PDFs are tested against, and how a scan of one becomes a logged finding."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ownmark.platform.home import Home
from ownmark.platform.reports import images as image_reports
from ownmark.platform.verifying import Inquiry, has_copies, logged
from ownmark.platform.verifying.scanning import Scan, ScanRequest
from ownmark.registry.ledger import Ledger
from ownmark.schemes import SCHEMES
from ownmark.verifiers.combining import combined, in_part
from ownmark.verifiers.findings import Finding, Verdict
from ownmark.verifiers.images import judging
from ownmark.verifiers.images.targets import Target, load_targets
from ownmark.verifiers.source_index import SourceIndex

if TYPE_CHECKING:
    from ownmark.platform.verifying.scanning import Text
    from ownmark.verifiers import documents
    from ownmark.verifiers.pages import Pages
    from ownmark.verifiers.shelf import Shelf


@dataclass(frozen=True)
class VerifyContext:
    ledger: Ledger
    inquiry: Inquiry
    targets: list[Target]
    sources: SourceIndex
    shelf: "Shelf | None"

    @classmethod
    def open(cls, home: Home, ledger: Ledger, inquiry: Inquiry) -> "VerifyContext":
        key, asked, shelf = home.key(), (inquiry.name, inquiry.scheme), None
        if has_copies(ledger, "document", *asked):
            from ownmark.verifiers.shelf import Shelf

            shelf = Shelf.open(key, ledger, inquiry.name, home.kept)
        images = has_copies(ledger, "image", *asked)
        targets = load_targets(key, ledger, *asked, home.kept) if images else []
        return cls(ledger, inquiry, targets, SourceIndex(key, ledger, home.kept), shelf)

    @property
    def empty(self) -> bool:
        return not (self.targets or self.shelf)

    def request(self, lone: bool) -> ScanRequest:
        """A lone suspect is read in this process, and any other in a worker."""
        request = ScanRequest(self.targets, None, self.inquiry.alpha, lone)
        if not (shelf := self.shelf):
            return request
        if self.inquiry.blind:
            return replace(request, blind=self._read_blindly)
        return replace(request, library=shelf.library if lone else shelf.portable())

    def log_finding(
        self, home: Home, scan: Scan, label: str, digest: str | None, case: dict[str, Any]
    ) -> Finding:
        """Decide on each part of the suspect, and log one finding for all of them."""
        texts = [] if scan.pages is None else [self._judge_text(scan.pages, scan.tests)]
        findings = [each.finding for each in texts]
        for part in scan.pictures:
            if part.examination:
                finding = judging.judge(self.sources, part.examination, part.embedded)
                findings.append(in_part(finding, part.name))
            if part.text is not None:
                texts.append(self._judge_text(part.text, scan.tests))
                findings.append(in_part(texts[-1].finding, part.name))
        blank = Finding(label, Verdict.NO_MATCH, self.inquiry.alpha, digest)
        finding = self._with_schemes_left_out(combined(blank, findings, scan.others))
        text = _joined(texts)
        if text:
            pages = {hit.draw.copy_id: [each.page for each in hit.readings] for hit in text.hits}
            case = case | {"pages": pages}

        def render(final: Finding, private: bool = False) -> str:
            shown = {part.name: part.shown for part in scan.pictures if part.shown}
            schemes = {final.scheme, *(each.scheme for each in final.matches)}
            if text and self.shelf and ("font" in schemes or not shown):
                from ownmark.platform.reports import documents as reports

                figures = image_reports.matched(final, shown)
                return reports.render(final, self.shelf, text, private, figures)
            return image_reports.render(final, self.ledger, shown, private)

        pictured = any(each.shown for each in scan.pictures) or bool(text and text.readings)
        private = (lambda final: render(final, True)) if pictured else None
        kept = None if self.inquiry.blind else case
        return logged(home, self.ledger, finding, render, kept, private, self.inquiry.name)

    def _read_blindly(self, pages: "Pages", tests: int) -> "documents.Examination":
        from ownmark.verifiers import documents

        assert self.shelf
        return documents.examine_blindly(self.shelf, pages, self.inquiry.alpha, tests)

    def _judge_text(self, text: "Text", tests: int) -> "documents.Examination":
        from ownmark.verifiers import documents

        assert self.shelf
        if isinstance(text, documents.Examination):
            return text
        return documents.judge(self.shelf, text, self.inquiry.alpha, tests)

    def _with_schemes_left_out(self, finding: Finding) -> Finding:
        """A suspect is not cleared of a scheme that it was never read with."""
        name, chosen = self.inquiry.name, self.inquiry.scheme
        if finding.verdict is not Verdict.NO_MATCH or not chosen:
            return finding
        left_out = [
            scheme
            for scheme, each in SCHEMES.items()
            if scheme != chosen and each.kind != "model"
            if has_copies(self.ledger, each.kind, name, scheme)
        ]
        if not left_out:
            return finding
        return finding.doubted(
            f"No {chosen} mark was found, but it was not read for the {' and '.join(left_out)} "
            "copies in the ledger. Leave out --scheme."
        )


def _joined(texts: "list[documents.Examination]") -> "documents.Examination | None":
    """Return the readings of all parts as one, with the strongest match first."""
    if not texts:
        return None
    hits = sorted((hit for each in texts for hit in each.hits), key=lambda hit: hit.bound)
    strongest = {hit.draw.copy_id: hit for hit in reversed(hits)}
    return replace(
        texts[0],
        hits=[hit for hit in hits if strongest[hit.draw.copy_id] is hit],
        readings=[reading for each in texts for reading in each.readings],
    )
