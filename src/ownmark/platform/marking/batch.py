"""Mark many sources in one run. Each has a thread here, which sends its heavy work to the crew."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ownmark import progress
from ownmark.errors import FATAL, UsageError, explain
from ownmark.media.listing import Listing
from ownmark.media.sources import File, Item
from ownmark.platform.copies import Copy, Failure
from ownmark.platform.crews.window import each_file
from ownmark.platform.home import Home
from ownmark.platform.marking import DEFAULT_TEMPLATE, Order, outputs
from ownmark.registry.clerk import Clerk
from ownmark.registry.runs import Run
from ownmark.schemes.ring.template import Template
from ownmark.verifiers.images.targets import load_targets, templates
from ownmark.verifiers.shelf import Shelf

T = TypeVar("T")

Marker = Callable[[File | str, Order], Iterator[Copy | Failure]]

_QUICK_FILES = 64  # that a worker marks for one recipient, in the time that two entries gather


@dataclass
class Batch:
    ledger: Clerk
    run: Run
    claims: outputs.Claims
    templates: list[Template]  # these two are as it began: no source can hold a later mark
    shelf: Shelf
    one_model: threading.Lock = field(default_factory=threading.Lock)
    _done: dict[str, Any] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def once(self, topic: str, make: Callable[[], T]) -> T:
        with self._lock:
            if topic not in self._done:
                self._done[topic] = make()
            return self._done[topic]  # type: ignore[no-any-return]


def mark_batch(
    home: Home, listing: Listing, order: Order, mark: Marker, run: Run
) -> Iterator[Copy | Failure]:
    key, crew = home.key(), order.crew
    ledger = Clerk(home.store, key.public, home.path, lambda: crew.busy)
    template = os.fspath(order.out or DEFAULT_TEMPLATE)
    items = _without_own_copies(listing.items, template, ledger)
    earlier = [crew.share(each) for each in templates(key, ledger).values()]
    shelf = Shelf.open(key, ledger, None, {})
    shelf.records  # noqa: B018 (before it has this batch's)

    def job(item: Item) -> list[Copy | Failure]:
        results: list[Copy | Failure] = []
        try:
            with item.fetched() as source:
                results.extend(mark(source.given, replace(order, batch=batch)))
        except FATAL:
            raise
        except Exception as error:  # one bad file does not stop the others
            reason = explain(error)
            named = reason if item.label in reason else f"{item.label}: {reason}"
            results.append(Failure(item.label, None, named))
        return results

    with closing(outputs.Claims(each.location for each in items)) as claims:
        batch = Batch(ledger, run, claims, earlier, shelf)
        ahead = 3 + _QUICK_FILES // len(order.recipients)
        for results in each_file(job, items, crew, ahead, "Marking"):
            yield from results
    load_targets(key, home.ledger())  # so that the next verification need not derive their bits


def check(listing: Listing, order: Order) -> None:
    """What would fail for every file fails once."""
    template = os.fspath(order.out or DEFAULT_TEMPLATE)

    def filled(number: int) -> dict[str, str]:
        own = outputs.fields("", str(number), ".x") | {"name": order.name or str(number)}
        return outputs.named(template, order.recipients, own)

    if filled(1) == filled(2) and len(listing.items) > 1:
        raise UsageError(f"Every source would have the output {template}. Put {{file}} in --out.")


def _without_own_copies(items: list[Item], template: str, ledger: Clerk) -> list[Item]:
    """Where --out lies among the sources, a second run would find the first one's copies there."""
    ours = outputs.could_give(template)

    def is_copy(item: Item) -> bool:
        with suppress(OSError):
            if ours.fullmatch(place := outputs.absolute(item.location)):
                issues = ledger.listed(sha256=outputs.digest_at(place) or "")
                return any(outputs.absolute(each.output) == place for each in issues)
        return False

    kept = [each for each in items if not is_copy(each)]
    if copies := len(items) - len(kept):
        progress.note(f"{copies:,} of the files are copies in --out, and are not sources.")
    return kept
