"""From all that `mark` was given to the job for each kind of source."""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ownmark.errors import DataError, UsageError
from ownmark.media.files import sweep_scratch
from ownmark.media.listing import Listing
from ownmark.media.sources import File
from ownmark.platform import crews, tables
from ownmark.platform.copies import Copy, Failure
from ownmark.platform.home import Home
from ownmark.platform.kinds import kind_of, listing_of, refuse_for
from ownmark.platform.marking import Order
from ownmark.schemes import SCHEMES, Kind, scheme_for, schemes_of
from ownmark.verifiers import suspects

if TYPE_CHECKING:
    from ownmark.datasets.stated import Data

_COLUMNS = ["source", "recipient", "outcome", "output", "copy", "name", "scheme", "sha256"]
_COLUMNS += ["psnr", "glyphs", "accuracy", "reason", "notes"]
_WORTH_A_POOL = 32 << 20  # bytes of one source's copies


@dataclass(frozen=True)
class Request:
    home: Home
    scheme: str | None
    message: str | None
    password: str | None
    font: str | os.PathLike[str] | None
    bands: str | Sequence[int] | None
    max_change: float | None
    data: "Data | None"
    target: str | None
    max_drop: float
    lr: float | None
    factory: str | None
    stated: dict[str, Any]  # of a model's input
    jobs: int | None
    ray: str | None
    csv: str | os.PathLike[str] | None

    def results(self, source: Any, order: Order) -> Iterator[Copy | Failure]:
        """What is wrong with the options is raised at once, and the work starts when asked for."""
        crews.check(self.jobs, self.ray)
        listing = listing_of(source, texts=True)
        if listing and len(listing.items) == 1 and (fault := listing.items[0].fault):
            raise DataError(fault)
        if listing and listing.many:
            self._check_message(self.scheme or "ring")
        elif not (listing and listing.items[0].opener):
            self._check(listing.items[0].name if listing else source)
        return self._tabled(source, listing, order)

    def _tabled(
        self, source: Any, listing: Listing | None, order: Order
    ) -> Iterator[Copy | Failure]:
        sweep_scratch()
        with ExitStack() as stack:
            if listing and listing.many:
                order = replace(order, crew=stack.enter_context(self._crew(listing, order)))
                table = stack.enter_context(tables.table(_COLUMNS, self.csv, order.force))
                results = self._batch(listing, order, table, stack)
            else:
                if listing:
                    source = stack.enter_context(listing.items[0].fetched()).given
                self._check(source)
                order = replace(order, crew=stack.enter_context(self._lone_crew(source, order)))
                table = stack.enter_context(tables.table(_COLUMNS, self.csv, order.force))
                results = self._mark(source, order)
            stack.callback(results.close)
            for result in results:
                row = {**vars(result), **getattr(result, "quality", {}), "outcome": result.outcome}
                table.add(result.outcome, row | {"notes": " ".join(row.get("notes", ()))})
                yield result

    def _batch(
        self, listing: Listing, order: Order, table: tables.Table, stack: ExitStack
    ) -> Generator[Copy | Failure, None, None]:
        from ownmark.platform.marking import batch

        batch.check(listing, order)
        self.home.ledger(create=True)
        run = stack.enter_context(tables.batch_run(self.home, "mark", listing, table))
        run.log(params={"recipients": len(order.recipients), "out": order.out})
        for result in batch.mark_batch(self.home, listing, order, self._mark, run):
            yield replace(result, run_id=run.id)

    def _crew(self, listing: Listing, order: Order) -> Any:
        files = len(listing.items)
        return crews.hired(self.jobs, self.ray, files, files * len(order.recipients), batch=True)

    def _lone_crew(self, source: Any, order: Order) -> Any:
        """A framework uses every core itself, and a few small copies are done before a pool is."""
        count = len(order.recipients)
        large = kind_of(source) != "model" and source.path.is_file()
        large = large and count * source.path.stat().st_size >= _WORTH_A_POOL
        return crews.hired(self.jobs or (None if large else 1), self.ray, 1, count, batch=False)

    def _check(self, source: Any) -> None:
        """Of a lone source. In a batch, each option goes to the kind that it is for."""
        kind = kind_of(source)
        self._check_message(scheme_for(kind, self.scheme))
        if kind != "model":
            own = {"data": self.data, "lr": self.lr, "factory": self.factory, "target": self.target}
            refuse_for(kind, **own, **{k: v for k, v in self.stated.items() if k != "channels"})
        if kind != "image":
            refuse_for(kind, bands=self.bands, max_change=self.max_change)
        if kind != "document":
            refuse_for(kind, font=self.font)
        if kind == "image" and not isinstance(source, str | os.PathLike):
            raise UsageError("An image is marked from file to file. Save it, and give its path.")

    def _check_message(self, scheme: str) -> None:
        if self.message is not None and not SCHEMES[scheme].message:
            raise UsageError(f"{scheme} cannot carry a --message. For an image, add --scheme rdwt.")

    def _mark(self, source: Any, order: Order) -> Generator[Copy | Failure, None, None]:
        kind: Kind = kind_of(source)
        own = self.scheme if self.scheme in schemes_of(kind) else None
        order = replace(order, scheme=scheme_for(kind, own))
        if kind == "document":
            from ownmark.platform.marking.documents import mark_document

            face = None if self.font is None else os.fspath(self.font)
            yield from mark_document(self.home, source, self.password, face, order)
        elif kind == "image":
            from ownmark.platform.marking.images import mark_image

            options = self.bands, self.max_change, self.message
            yield from mark_image(self.home, source, *options, order)
        else:
            with order.batch.one_model if order.batch else nullcontext():
                yield from self._mark_model(source, order)

    def _mark_model(self, source: Any, order: Order) -> Iterator[Copy | Failure]:
        from ownmark.datasets.stated import Stated
        from ownmark.platform.marking.models import ModelOptions, mark_model
        from ownmark.schemes.trigger.embedding import DEFAULT_LR

        if order.batch and self.data is None:  # and so it is not loaded, which could run its code
            there = not isinstance(source, File) or source.path.exists()
            absent = f"{suspects.describe(source)} does not exist."
            raise UsageError("Marking a model needs --data." if there else absent)
        if not (self.jobs or self.ray):
            order = replace(order, crew=crews.Crew())
        stated, lr = Stated.parse(**self.stated), DEFAULT_LR if self.lr is None else self.lr
        options = ModelOptions(self.factory, stated, self.target, self.max_drop, lr)
        return mark_model(self.home, source, self.data, options, order)
