"""From all that `verify_each` was given to a batch, or to one suspect after another."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any

from ownmark.media.files import sweep_scratch
from ownmark.platform import crews, recipients, tables
from ownmark.platform.home import Home
from ownmark.platform.kinds import kind_of, listing_of
from ownmark.platform.verifying import Inquiry
from ownmark.verifiers.findings import Finding


def findings(
    home: Home,
    suspects: Any,
    options: Mapping[str, Any],
    verify: Callable[[Home, Any], Finding],
    jobs: int | None,
    ray: str | None,
    csv: str | os.PathLike[str] | None,
    force: bool,
) -> Iterator[Finding]:
    sweep_scratch()
    listing, name = listing_of(suspects, texts=False), options["name"]
    inquiry = Inquiry(name and recipients.tidy(name, "name"), options["scheme"], options["alpha"])
    with ExitStack() as stack:
        crew = None
        if listing and listing.many and not (options["blind"] or options["original"]):
            home.key()
            if any(each.opener or kind_of(each.location) != "model" for each in listing.items):
                files = len(listing.items)  # they start while MLflow does
                crew = stack.enter_context(crews.hired(jobs, ray, files, files, batch=True))
        from ownmark.platform.verifying import batch

        table = stack.enter_context(tables.table(batch.COLUMNS, csv, force))
        if listing and listing.many:
            how = inquiry, crew, options["password"], verify, table
            results = batch.verify_batch(home, listing, *how)
        else:
            given = suspects if isinstance(suspects, list | tuple) else [suspects]
            things = list(listing.items if listing else given)
            results = batch.one_by_one(home, things, inquiry.alpha, verify)
        for finding in stack.enter_context(closing(results)):
            table.add(finding.verdict.value, batch.row(finding))
            yield finding
