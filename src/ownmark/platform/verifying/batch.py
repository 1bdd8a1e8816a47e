"""Verify many suspects in one run. The crew reads pictures and PDFs, and all is decided here."""

from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from ownmark import progress
from ownmark.errors import ClusterError, LedgerError, StoreError, VaultError, explain
from ownmark.media.files import sha256_of
from ownmark.media.listing import Listing
from ownmark.media.sources import File, Item, UntestedError
from ownmark.platform import tables
from ownmark.platform.crews import Crew
from ownmark.platform.crews.window import each_file
from ownmark.platform.home import Home
from ownmark.platform.kinds import kind_of
from ownmark.platform.verifying import Inquiry, has_copies, scanning
from ownmark.platform.verifying.context import VerifyContext
from ownmark.verifiers import suspects
from ownmark.verifiers.findings import Finding, Verdict

COLUMNS = ["suspect", "verdict", "recipient", "source", "copy", "log10_p", "name", "scheme"]
COLUMNS += ["message", "reason", "sha256", "report", "part", "statement"]

Verifier = Callable[[Home, Any], Finding]
"""The way for a lone suspect of any kind."""

Conclusion = Callable[[Home], Finding]

_AHEAD = 4

_FATAL = StoreError, VaultError, ClusterError
"""These end a batch. A ledger with no copy of one suspect's kind does not."""


def row(finding: Finding) -> dict[str, Any]:
    named = {
        column: "; ".join(dict.fromkeys(getattr(match, column) for match in finding.matches))
        for column in ("recipient", "source", "copy", "part")
    }
    named["statement"] = " ".join(finding.statements)
    return vars(finding) | named | {"log10_p": round(finding.log10_p, 2)}


def one_by_one(
    home: Home, things: list[Any], alpha: float, verify: Verifier
) -> Generator[Finding, None, None]:
    for thing in things:
        try:
            if isinstance(thing, Item):
                with thing.fetched() as file:
                    yield verify(home, file.given)
            else:
                yield verify(home, thing)
        except Exception as error:  # one bad suspect does not stop the others
            yield _failed(thing.location if isinstance(thing, Item) else thing, alpha, error)


def verify_batch(
    home: Home,
    listing: Listing,
    inquiry: Inquiry,
    crew: Crew | None,
    password: str | None,
    verify: Verifier,
    table: tables.Table,
) -> Generator[Finding, None, None]:
    """Without a crew, or for a model or an endpoint, each is read here."""
    try:
        ledger = home.ledger()
    except (LedgerError, StoreError):  # each says so, with any message that the key alone reads
        yield from one_by_one(home, list(listing.items), inquiry.alpha, verify)
        return
    if not any(has_copies(ledger, kind, inquiry.name) for kind in ("document", "image")):
        listing = _without_pdfs(listing)
    reader = None
    if crew and not (context := VerifyContext.open(home, ledger, inquiry)).empty:
        reader = _Reader(context, crew, password)

    def job(item: Item) -> tuple[Item, Conclusion | Exception, ExitStack]:
        with ExitStack() as stack:
            try:
                file = stack.enter_context(item.fetched())
                if reader and (read := reader.read(file)):
                    return item, read, ExitStack()
                return item, lambda own: verify(own, file.given), stack.pop_all()
            except _FATAL:
                raise
            except Exception as error:
                return item, error, ExitStack()

    with (
        tables.batch_run(home, "verify", listing, table) as run,
        closing(each_file(job, listing.items, crew or Crew(), _AHEAD, "Verifying")) as read,
    ):
        run.log(params={"alpha": inquiry.alpha})
        for number, (item, conclude, fetched) in enumerate(read, 1):
            try:
                with fetched:
                    if isinstance(conclude, Exception):
                        raise conclude
                    finding = conclude(home.within(run, number))
            except _FATAL:
                raise
            except Exception as error:  # one bad suspect does not stop the others
                finding = _failed(item.location, inquiry.alpha, error, run.id)
            yield finding


class _Reader:
    def __init__(self, context: VerifyContext, crew: Crew, password: str | None) -> None:
        self._context, self._crew, self._password = context, crew, password
        self._request = crew.share(context.request(lone=False))

    def read(self, file: File) -> Conclusion | None:
        """Return None for what is no picture or PDF."""
        if kind_of(file.given) == "model" or not file.path.is_file():
            return None
        context, digest = self._context, sha256_of(file.path)
        intact = bool(context.ledger.listed(sha256=digest))
        scan = self._crew.call(scanning.scan_file, self._request, file, self._password, intact)
        case = {"suspect": file.again, "password": self._password}
        return lambda home: context.log_finding(home, scan, file.label, digest, case)


def _without_pdfs(listing: Listing) -> Listing:
    """Those that were named stay, as do all if there is nothing else, and get their error."""
    named = set(listing.given)
    rest = [i for i in listing.items if i.location in named or not i.name.lower().endswith(".pdf")]
    if rest and (count := len(listing.items) - len(rest)):
        progress.note(f"Left out {count:,} PDFs, as there is no document to test them against.")
        return replace(listing, items=rest)
    return listing


def _failed(thing: Any, alpha: float, error: Exception, run_id: str | None = None) -> Finding:
    label = suspects.describe(thing)
    verdict = Verdict.INCONCLUSIVE if isinstance(error, UntestedError) else Verdict.ERROR
    return Finding(label, verdict, alpha, reason=explain(error), run_id=run_id)
