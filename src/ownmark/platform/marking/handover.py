"""The last step for a copy of any kind: record it, and only then let it appear."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, groupby
from pathlib import Path
from typing import Any

from ownmark.errors import OutputError, OwnmarkError, RefusedError
from ownmark.keys import Key
from ownmark.media.files import sha256_of, write_atomically
from ownmark.platform.copies import Copy, Failure
from ownmark.registry import models
from ownmark.registry.ledger import Ledger
from ownmark.registry.records import Draw, Issue, Record, Refusal
from ownmark.registry.runs import Run

_BATCH_SECONDS, _BATCH_COPIES = 2, 100  # the most tags that MLflow logs at once


@dataclass(frozen=True)
class Made:
    """A copy that has read back, and lies in a scratch folder."""

    draw: Draw
    staged: Path
    output: str
    quality: dict[str, float]
    model: Any = None
    sidecars: Mapping[Path, Path] = field(default_factory=dict)  # by where each goes


@dataclass(frozen=True)
class Handover:
    key: Key
    ledger: Ledger
    run: Run
    scheme: str
    origin: str
    origin_sha256: str | None
    force: bool
    _steps: Iterator[int] = field(default_factory=count)

    def in_batches(
        self,
        draws: Iterable[Draw],
        make: Callable[[Draw], Made],
        deliver: Callable[[list[Made]], list[Copy | Failure]] | None = None,
    ) -> Iterator[Copy | Failure]:
        """Quick copies share a ledger entry, which takes longer to write than one of them."""
        deliver = deliver or self.deliver
        batch: list[Made] = []
        due = time.monotonic() + _BATCH_SECONDS
        for draw in draws:
            try:
                batch.append(make(draw))
            except (RefusedError, OutputError) as error:
                yield self.refuse(draw, error)
            if batch and (time.monotonic() > due or len(batch) == _BATCH_COPIES):
                yield from deliver(batch)
                batch, due = [], time.monotonic() + _BATCH_SECONDS
        if batch:
            yield from deliver(batch)

    def deliver(
        self,
        copies: Sequence[Made],
        records: Sequence[Record] = (),
        sealed: Mapping[str, bytes] | None = None,
    ) -> list[Copy | Failure]:
        """One ledger entry covers them all, with any other records that belong to them."""
        issues = [
            Issue(
                **self._subject(made.draw),
                origin=self.origin,
                origin_sha256=self.origin_sha256,
                output=made.output,
                sha256=sha256_of(made.staged),
                quality=made.quality,
                run_id=self.run.id,
            )
            for made in copies
        ]
        self.ledger.append(self.key, [*records, *issues], sealed)
        results = [self._publish(made, issue) for made, issue in zip(copies, issues, strict=True)]
        issued = [result for result in results if isinstance(result, Copy)]
        self.run.log(
            tags={f"copy.{each.copy}": f"{each.recipient}: {each.output}" for each in issued}
        )
        for quality, _ in groupby(each.quality for each in issued):  # a document's are all alike
            self.run.log(metrics=quality, step=next(self._steps))
        return results

    def refuse(self, draw: Draw, error: OwnmarkError) -> Failure:
        reason = f"No copy for {draw.recipient}: {error}"
        self.ledger.append(self.key, [Refusal(**self._subject(draw), reason=reason)])
        self.run.log(tags={f"refused.{draw.copy_id}": reason})
        return Failure(self.origin, draw.recipient, reason)

    def _publish(self, made: Made, issue: Issue) -> Copy | Failure:
        output = made.output
        try:
            if output.startswith(models.PREFIX):
                tags = {"copy": issue.copy_id, "recipient": issue.recipient}
                name, folder = models.registered_name(output), f"copies/{issue.copy_id}"
                output = models.register(self.run, made.staged, folder, name, tags)
            else:
                for place, file in made.sidecars.items():
                    write_atomically(place, file.read_bytes(), replace=self.force)
                write_atomically(Path(output), made.staged, replace=self.force)
        except OutputError as error:
            return self.refuse(made.draw, error)
        return replace(Copy.of(issue, made.model), output=output)

    def _subject(self, draw: Draw) -> dict[str, Any]:
        own = {"scheme": self.scheme, "copy_id": draw.copy_id, "recipient": draw.recipient}
        return draw.subject() | own
