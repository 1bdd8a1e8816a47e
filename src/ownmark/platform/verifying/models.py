"""Verify a model."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ownmark.errors import UsageError
from ownmark.media import urls
from ownmark.platform.home import Home
from ownmark.platform.reports.models import render
from ownmark.platform.verifying import Inquiry, logged, require_copies
from ownmark.registry.ledger import Ledger
from ownmark.verifiers import suspects
from ownmark.verifiers.derivations import later_copies
from ownmark.verifiers.findings import Finding, Tested, Verdict
from ownmark.verifiers.models.examining import Examination, examine, with_tested
from ownmark.verifiers.models.questioning import Questions, images_from
from ownmark.verifiers.models.targets import load_targets, with_later_targets
from ownmark.verifiers.suspects import Loading, Suspect

if TYPE_CHECKING:
    from ownmark.datasets.stated import Data

_MOST_LISTED = 100


@dataclass(frozen=True)
class ModelOptions:
    data: "Data | None"
    loading: Loading
    batch_size: int
    early_stop: bool
    reserve: bool = False

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise UsageError(f"The batch size is 1 or more, not {self.batch_size}.")


def verify_model(home: Home, thing: Any, inquiry: Inquiry, options: ModelOptions) -> Finding:
    ledger = home.ledger()
    # A URL may be a picture's, and opening it says so better than a ledger with no model would.
    if not (isinstance(thing, str) and urls.is_endpoint(thing)):
        require_copies(home, ledger, "model", inquiry.name)
    with suspects.opened(thing, home.store, ledger, options.loading) as suspect:
        require_copies(home, ledger, "model", inquiry.name)
        return question(home, ledger, suspect, inquiry, options)


def question(
    home: Home, ledger: Ledger, suspect: Suspect, inquiry: Inquiry, options: ModelOptions
) -> Finding:
    asked = Questions(
        inquiry.alpha,
        options.batch_size,
        options.early_stop,
        named=inquiry.name is not None,
        wm=inquiry.scheme == "wm-class",
        reserve=options.reserve,
        images=images_from(options.data),
        has_later_copies=lambda copy: bool(later_copies(ledger, copy)),
    )
    key = home.key()
    targets = with_later_targets(key, ledger, load_targets(key, ledger, inquiry.name))
    examination = examine(suspect.classifier, targets, asked)
    if count := suspect.reused():
        note = f"{count} of its answers were kept from a run that was cut short."
        examination = replace(examination, finding=examination.finding.noted(note))
    return reported(home, ledger, examination, suspect.sha256, inquiry.name, suspect.unread)


def reported(
    home: Home,
    ledger: Ledger,
    examination: Examination,
    digest: str | None,
    name: str | None = None,
    unread: tuple[str, ...] = (),
) -> Finding:
    finding = with_tested(replace(examination.finding, sha256=digest), bool(examination.trials))
    finding = _with_unread(finding, unread) if unread else finding
    case = {"transcripts": examination.transcripts}
    return logged(
        home, ledger, finding, lambda each: render(each, ledger, examination), case, name=name
    )


def _with_unread(finding: Finding, files: tuple[str, ...]) -> Finding:
    """List the other model files of the suspect's folder, of which any could be a copy."""
    doubt = "It is another model file in the folder, and was not read."
    listed = (Tested(each, doubt=doubt) for each in files[:_MOST_LISTED])
    finding = replace(finding, tested=(*finding.tested, *listed))
    if finding.verdict is not Verdict.NO_MATCH:
        return finding
    more = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
    return finding.doubted(
        f"Its own model matches no copy, but other model files in its folder were not read: "
        f"{files[0]}{more}. Verify each by itself, or take them out of the folder."
    )
