"""Verifications, from the suspect to the logged finding."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ownmark.errors import LedgerError
from ownmark.media.files import write_atomically
from ownmark.platform.home import Home
from ownmark.registry.records import Disclosure, Issue
from ownmark.schemes import Kind, schemes_of
from ownmark.verifiers.clearing import checked_clearance
from ownmark.verifiers.derivations import with_derivations
from ownmark.verifiers.findings import Evidence, Finding

if TYPE_CHECKING:
    from ownmark.registry.ledger import Ledger

REPORT = "report.html"


@dataclass(frozen=True)
class Inquiry:
    """What is asked, whatever the kind of suspect."""

    name: str | None
    scheme: str | None
    alpha: float
    blind: bool = False


def has_copies(ledger: "Ledger", kind: Kind, name: str | None, scheme: str | None = None) -> bool:
    schemes = [each for each in schemes_of(kind) if scheme in (None, each)]
    return any(ledger.count(Issue, name=name, scheme=each) for each in schemes)


def require_copies(
    home: Home, ledger: "Ledger", kind: Kind, name: str | None, scheme: str | None = None
) -> None:
    """With nothing to test against, no suspect may be cleared."""
    if has_copies(ledger, kind, name, scheme):
        return
    schemes = [scheme] if scheme else schemes_of(kind)
    names = sorted({name for each in schemes for name in ledger.names(each)})
    what = f"{scheme} {kind}" if scheme else kind
    raise LedgerError(
        f"No copy of {name} was issued. The ledger has {', '.join(names[:20])}."
        if names
        else f"The ledger at {home.store.label} is empty of {what}s, so none can be traced."
    )


def logged(
    home: Home,
    ledger: "Ledger",
    finding: Finding,
    render: Callable[[Finding], str],
    case: Mapping[str, Any] | None = None,
    render_private: Callable[[Finding], str] | None = None,
    name: str | None = None,
) -> Finding:
    """What goes to MLflow is in clear, so it may hold no key, pattern, label, source or picture.

    `case` is what an evidence bundle would need. `render_private` gives the report with pictures,
    which stays in the vault. `name` is the one asset that was tested, if the user chose one.
    """
    if not home.in_batch or home.kept.get("other keys", [None])[0] is not ledger:
        home.kept["other keys"] = ledger, ledger.other_keys()  # A batch asks once.
    finding = with_derivations(ledger, finding)
    finding = checked_clearance(ledger, finding, name, home.kept["other keys"][1])
    for match in finding.matches:
        for each in ledger.find(Disclosure, copy_id=match.copy)[:1]:
            finding = finding.noted(
                f"The key of {match.recipient}'s copy has been in an evidence bundle since "
                f"{each.disclosed:%Y-%m-%d}. Whoever holds that could forge this mark."
            )
    if not home.in_batch:
        finding, page = _log_own_run(home, finding, render)
    elif finding.matches:
        run, number = home.in_batch
        finding = replace(finding, run_id=run.id, report=run.link(file := f"reports/{number}.html"))
        run.put(file, (page := render(finding)).encode())
    else:  # The batch's table has all that there is to say.
        return replace(finding, run_id=home.in_batch[0].id)
    if render_private:
        page, path = render_private(finding), home.report(finding.run_id or "")
        write_atomically(path, page.encode(), replace=True, mode=0o600)
        finding = replace(finding, owner_report=str(path))
    return finding if case is None else with_case(home, finding, page, case)


def _log_own_run(
    home: Home, finding: Finding, render: Callable[[Finding], str]
) -> tuple[Finding, str]:
    with home.runs.start(f"verify {finding.suspect}") as run:
        finding = replace(finding, run_id=run.id, report=run.link(REPORT))
        run.log(
            params={"suspect": finding.suspect, "alpha": finding.alpha},
            metrics={"log10_p": finding.log10_p, **finding.scores},
            tags={
                "job": "verify",
                "verdict": finding.verdict,
                "recipient": ", ".join(match.recipient for match in finding.matches),
                "name": finding.name or "",
                "message": finding.message or "",
                "sha256": finding.sha256 or "",
                "scheme": finding.scheme or "",
            },
        )
        run.put("finding.json", json.dumps(finding.to_dict(), indent=1).encode())
        run.put(REPORT, (page := render(finding)).encode())
    return finding, page


def with_case(home: Home, finding: Finding, report: str, case: Mapping[str, Any]) -> Finding:
    def save(finding: Finding, path: str | os.PathLike[str], force: bool) -> Evidence:
        from ownmark.platform.cases import Case

        return Case(home, report, **case).save(finding, path, force)

    return finding.saved_by(save) if finding.matches else finding
