"""One verification, from the suspect to the logged finding."""

import json
import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ownmark.errors import DataError, LedgerError, UsageError
from ownmark.media.images import Pixels
from ownmark.platform import report
from ownmark.platform.home import Home
from ownmark.platform.recipients import tidy
from ownmark.registry.records import Issue
from ownmark.schemes import check_scheme
from ownmark.schemes.trigger.patterns import Header
from ownmark.significance import check_alpha
from ownmark.verifiers import suspects
from ownmark.verifiers.findings import Finding
from ownmark.verifiers.models import Examination, examine
from ownmark.verifiers.targets import load_targets

if TYPE_CHECKING:
    from ownmark.datasets.matching import Data

REPORT = "report.html"
MAX_SCANS = 300


@dataclass(frozen=True)
class Inquiry:
    name: str | None
    scheme: str | None
    alpha: float
    data: "Data | None"
    trust: bool
    factory: str | None
    batch_size: int
    early_stop: bool

    def __post_init__(self) -> None:
        check_scheme(self.scheme)
        check_alpha(self.alpha)
        if self.batch_size < 1:
            raise UsageError(f"The batch size is 1 or more, not {self.batch_size}.")

    def scans(self, header: Header) -> Pixels | None:
        """Held-out images of the user's, for the 'WM' stamp."""
        if self.data is None:
            return None
        from ownmark.datasets import folders, matching

        if isinstance(self.data, str | os.PathLike):
            folder = folders.ClassFolder.open(self.data)
            chosen = folders.pick(folder.test or folder.train, MAX_SCANS)
            return folders.load(chosen, header.spec.size).pixels
        inputs, _ = matching.read_arrays(self.data)
        if inputs.shape[1:] != header.spec.shape:
            raise DataError(f"data has shape {inputs.shape}, and the model takes {header.spec}.")
        return np.asarray(np.rint(header.spec.decode(inputs[:MAX_SCANS]).clip(0, 255)), np.uint8)


def verify_model(home: Home, thing: Any, inquiry: Inquiry) -> Finding:
    ledger = home.ledger()
    name = inquiry.name and tidy(inquiry.name, "name")
    targets = load_targets(home.key(), ledger, name)
    if not any(target.issues for target in targets):
        names = sorted({issue.name for issue in ledger.find(Issue)})
        raise LedgerError(
            f"No copy of {name} was issued. The ledger has {', '.join(names[:20])}."
            if names
            else f"The ledger at {home.store.label} is empty, so there is nothing to test against."
        )
    with suspects.opened(
        thing, home.store, ledger, trust=inquiry.trust, factory=inquiry.factory
    ) as suspect:
        examination = examine(
            suspect.classifier,
            targets,
            alpha=inquiry.alpha,
            batch_size=inquiry.batch_size,
            early_stop=inquiry.early_stop,
            named=name is not None,
            wm=inquiry.scheme == "wm-class",
            scans=inquiry.scans,
        )
    issues = [issue for target in targets for issue in target.issues]
    return _log(home, examination, replace(examination.finding, sha256=suspect.sha256), issues)


def _log(home: Home, examination: Examination, finding: Finding, issues: list[Issue]) -> Finding:
    """All of this is in clear, so none of it may hold a key, a pattern or a label."""
    with home.runs.start(f"verify {finding.suspect}") as run:
        finding = replace(finding, run_id=run.id, report=run.link(REPORT))
        recipients = ", ".join(match.recipient for match in finding.matches)
        run.log(
            params={"suspect": finding.suspect, "alpha": finding.alpha},
            metrics={"log10_p": finding.log10_p, **finding.scores},
            tags={
                "job": "verify",
                "verdict": finding.verdict,
                "recipient": recipients,
                "name": finding.name or "",
                "sha256": finding.sha256 or "",
            },
        )
        page = report.render(finding, examination, issues, home.key().public.fingerprint)
        run.put("finding.json", json.dumps(finding.to_dict(), indent=1).encode())
        run.put(REPORT, page.encode())
    return finding
