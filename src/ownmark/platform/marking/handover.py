"""One source's copies: which are still to make, and how each is recorded and then appears."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, groupby
from pathlib import Path
from typing import Any

from ownmark import progress
from ownmark.errors import OutputError, RefusedError
from ownmark.media.files import sha256_of
from ownmark.platform.copies import Copy, Failure
from ownmark.platform.home import Home
from ownmark.platform.marking import Order, outputs
from ownmark.platform.marking.tickets import Made, Unmade
from ownmark.registry import models
from ownmark.registry.ledger import Ledger
from ownmark.registry.records import Derivation, Draw, Issue, Record, Refusal
from ownmark.registry.runs import Run
from ownmark.schemes import SCHEMES

_GROUP_SECONDS, _GROUP_COPIES = 2, 100

Beside = Callable[[Made], tuple[Sequence[Record], Mapping[str, bytes]]]
"""From the first copy of an entry, any other records and sealed files that belong in it."""


@dataclass
class Handover:
    home: Home
    order: Order
    name: str
    origin: str
    origin_sha256: str | None
    message: str | None = None
    sidecars: Callable[[str], Mapping[str, Path]] = lambda _: {}  # of an output, by where each goes
    kept: list[Copy] = field(default_factory=list)  # made by an earlier run, and still whole
    _earlier: list[str] = field(default_factory=list)  # the copies that the source holds
    _told: set[str] = field(default_factory=set)  # the notes that were shown
    _steps: Iterator[int] = field(default_factory=count)

    @cached_property
    def ledger(self) -> Ledger:
        return self.order.batch.ledger if self.order.batch else self.home.ledger(create=True)

    def plan(self, template: str, fields: dict[str, str], endings: Sequence[str]) -> dict[str, str]:
        """The output of each recipient who has no copy yet."""
        order = self.order
        fields = fields | {"name": self.name}
        places = outputs.plan(template, order.recipients, fields, self.origin, endings)
        if order.batch:
            order.batch.claims.take(self.origin, places.values())
        for recipient, output in list(places.items()):
            if not order.force and (copy := self._made_before(recipient, output)):
                self.kept.append(replace(copy, kept=True))
                del places[recipient]
            elif not output.startswith(models.PREFIX):
                outputs.check_free(output, self.origin, order.force)
                for place, file in self.sidecars(output).items():
                    if outputs.digest_at(place) != sha256_of(file):
                        outputs.check_free(place, self.origin, order.force)
        if not (places or order.batch or any(map(self._cut_short, {c.run_id for c in self.kept}))):
            raise OutputError(f"{self.kept[0].output} already exists. Use --force to replace it.")
        return places

    def check_earlier(self, copies: Iterable[str]) -> None:
        """Refuse a source that holds the marks of these copies, unless that is on purpose.

        If it is, the ledger gets that fact with the first copy that is issued.
        """
        self._earlier = list(dict.fromkeys(copies))
        if self._earlier and not self.order.from_copy:
            draws = (self.ledger.find(Draw, copy_id=each)[0] for each in self._earlier)
            whose = " and ".join(dict.fromkeys(each.recipient for each in draws))
            raise RefusedError(
                f"{self.origin} is already marked. It holds the copy issued to {whose}, whom a "
                "leak of the new copy could name. Mark the unmarked source, or use --from-copy."
            )

    @contextmanager
    def run(self, title: str, **settings: object) -> Iterator[Run]:
        batch = self.order.batch
        with nullcontext(batch.run) if batch else self.home.runs.start(f"mark {title}") as run:
            if not batch:
                stated = {"source": self.origin, "name": self.name, "scheme": self.order.scheme}
                run.log(params=stated | settings, tags={"job": "mark", "name": self.name})
            yield run

    def deliver(
        self,
        run: Run,
        parts: Iterable[Sequence[Made | Unmade]],
        total: int,
        beside: Beside = lambda _: ((), {}),
    ) -> Iterator[Copy | Failure]:
        """Quick copies share a ledger entry, which takes longer to write than one of them."""
        group: list[Made | Unmade] = []
        due = time.monotonic() + _GROUP_SECONDS
        bar = progress.track(range(total), f"Marking {Path(self.origin).name}") if total > 1 else ()
        next(bar := iter(bar), None)
        for part in parts:
            group += part
            for _ in part:
                next(bar, None)
            if time.monotonic() > due or len(group) >= _GROUP_COPIES:
                yield from self._issued(run, group, beside)
                group, due = [], time.monotonic() + _GROUP_SECONDS
        if group:
            yield from self._issued(run, group, beside)

    def _issued(self, run: Run, group: list[Made | Unmade], beside: Beside) -> list[Copy | Failure]:
        """No copy appears before the ledger has it."""
        made = [(each, self._issue(run, each)) for each in group if isinstance(each, Made)]
        records, sealed = beside(made[0][0]) if made else ((), {})
        new = [issue for _, issue in made if not self._recorded(issue)]
        if made:
            records = [*records, *self._derivations(made[0][0].draw)]
        if records or new:
            self.ledger.append(self.home.key(), [*records, *new], sealed)
        outcomes = {each.draw.copy_id: self._published(run, each, issue) for each, issue in made}
        ended = [outcomes.get(each.draw.copy_id, each) for each in group]
        refusals = {
            each.draw.copy_id: Refusal(**self._subject(each.draw), reason=reason)
            for each in ended
            if isinstance(each, Unmade)
            for reason in [f"No copy for {each.draw.recipient}: {each.reason}"]
        }
        if refusals:
            self.ledger.append(self.home.key(), list(refusals.values()))
        copies = [each for each in ended if isinstance(each, Copy)]
        if not self.order.batch:  # which has its table
            for note in (note for each in copies for note in each.notes if note not in self._told):
                self._told.add(note)
                progress.note(note)
            tags = {f"copy.{each.copy}": f"{each.recipient}: {each.output}" for each in copies}
            run.log(tags=tags | {f"refused.{n}": each.reason for n, each in refusals.items()})
            for quality, _ in groupby(c.quality for c in copies):  # a document's are all alike
                run.log(metrics=quality, step=next(self._steps))
        return [*copies, *(Failure(self.origin, r.recipient, r.reason) for r in refusals.values())]

    def _derivations(self, draw: Draw) -> list[Derivation]:
        where = {"name": draw.name, "source": draw.source}
        new = (c for c in self._earlier if not self.ledger.count(Derivation, copy_id=c, **where))
        return [Derivation(**draw.subject(), copy_id=each) for each in new]

    def _issue(self, run: Run, made: Made) -> Issue:
        return Issue(
            **self._subject(made.draw),
            origin=self.origin,
            origin_sha256=self.origin_sha256,
            output=made.output,
            sha256=sha256_of(made.staged.path),
            quality=made.quality,
            run_id=run.id,
        )

    def _published(self, run: Run, made: Made, issue: Issue) -> Copy | Unmade:
        output, staged = made.output, made.staged.path
        try:
            if output.startswith(models.PREFIX):
                tags = {"copy": issue.copy_id, "recipient": issue.recipient}
                name, folder = models.registered_name(output), f"copies/{issue.copy_id}"
                output = models.register(run, staged, folder, name, tags)
            else:
                for place, file in self.sidecars(output).items():
                    if outputs.digest_at(place) != sha256_of(file):
                        outputs.publish(place, file, self.order.force)
                outputs.publish(output, staged, self.order.force)
        except OutputError as error:
            return Unmade(made.draw, str(error))
        finally:
            if staged.is_file():
                staged.unlink()
        return replace(Copy.of(issue, made.model), output=output, notes=made.notes)

    @cached_property
    def _before(self) -> dict[str, list[Issue]]:
        """This source's issues so far, by output."""
        found: dict[str, list[Issue]] = {}
        if self.origin_sha256 and self.home.has_key:
            digest, scheme = self.origin_sha256, self.order.scheme
            for issue in self.ledger.listed(origin_sha256=digest, name=self.name, scheme=scheme):
                found.setdefault(issue.output, []).append(issue)
        return found

    def _recorded(self, issue: Issue) -> bool:
        """Whether these very bytes were issued there by a run that ended before they appeared."""
        earlier = self._before.get(issue.output, ())
        registered = issue.output.startswith(models.PREFIX)
        return not registered and any(each.sha256 == issue.sha256 for each in earlier)

    def _made_before(self, recipient: str, output: str) -> Copy | None:
        for issue in reversed(self._before.get(output, ())):
            if output.startswith(models.PREFIX):
                unfinished = self.order.batch or self._cut_short(issue.run_id)
                place = unfinished and models.version_of(self.home.store, issue)
            else:
                place = outputs.digest_at(output) == issue.sha256 and output
            if place and issue.recipient == recipient and self._carries_message(issue):
                return replace(Copy.of(issue), output=place)
        return None

    def _carries_message(self, issue: Issue) -> bool:
        if not SCHEMES[issue.scheme].message:
            return True
        return self.ledger.find(Draw, copy_id=issue.copy_id)[0].message == self.message

    def _cut_short(self, run_id: str) -> bool:
        return not self.home.store.finished(run_id)

    def _subject(self, draw: Draw) -> dict[str, Any]:
        own = {"scheme": self.order.scheme, "copy_id": draw.copy_id, "recipient": draw.recipient}
        return draw.subject() | own
