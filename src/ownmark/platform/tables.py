"""A batch's results: the table in its MLflow run, and the same for a spreadsheet."""

import csv
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from ownmark.errors import OutputError, OwnmarkError, UsageError
from ownmark.media import buckets
from ownmark.media.files import scratch_folder
from ownmark.verifiers.suspects import describe

if TYPE_CHECKING:
    from ownmark.media.listing import Listing
    from ownmark.platform.home import Home
    from ownmark.registry.runs import Run

TABLE = "results.json"

# What a spreadsheet would run, or would read as a number or a date and so change.
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_NUMERIC = re.compile(r"(?![1-9]\d{0,10}$)\d[\d.,:/ eE+%-]*$")


class Table:
    """Its rows wait on disk, however many they are."""

    def __init__(self, columns: Sequence[str], rows: IO[str], scratch: Path) -> None:
        self.tally: Counter[str] = Counter()
        self._columns, self._rows, self._scratch = columns, rows, scratch

    def add(self, outcome: str, row: Mapping[str, Any]) -> None:
        self.tally[outcome] += 1
        print(json.dumps([row.get(column) for column in self._columns]), file=self._rows)

    def log(self, run: "Run") -> None:
        """In the form of `mlflow.log_table`, which would hold it all in memory."""
        self._rows.seek(0)
        with (path := self._scratch / TABLE).open("w") as file:
            file.write(f'{{"columns": {json.dumps(self._columns)}, "data": [')
            file.writelines("," * bool(number) + row for number, row in enumerate(self._rows))
            file.write("]}")
        run.put_table(TABLE, path)
        run.log(metrics=self.tally)

    def as_csv(self) -> Path:
        self._rows.seek(0)
        # Without a byte-order mark, Excel misreads every script but English.
        with (path := self._scratch / "csv").open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(self._columns)
            writer.writerows(map(_cell, json.loads(row)) for row in self._rows)
        return path


@contextmanager
def table(
    columns: Sequence[str], place: str | os.PathLike[str] | None, force: bool
) -> Iterator[Table]:
    """Once it is whole, it is written to `place` as CSV."""
    from ownmark.platform.marking import outputs

    if place is not None:
        place = os.fspath(place)
        place = place if buckets.is_object(place) else str(Path(place).expanduser())
        if not place.lower().endswith(".csv"):
            raise UsageError(f"--csv {place} does not end in .csv.")
        try:
            outputs.check_free(place, "", force)
        except OutputError as error:  # --force would also make every copy again
            raise OutputError(str(error).replace("Use --force to replace", "Delete")) from None
    with scratch_folder() as scratch, (scratch / "rows").open("w+") as rows:
        yield (made := Table(columns, rows, scratch))
        if place is not None:
            outputs.publish(place, made.as_csv(), force)


@contextmanager
def batch_run(home: "Home", verb: str, listing: "Listing", results: Table) -> Iterator["Run"]:
    """It gets the table however the batch ends."""
    count = len(listing.items)
    with home.runs.start(f"{verb} {count:,} files") as run:
        run.log(
            params={"files": count, "given": ", ".join(map(describe, listing.given))},
            tags={"job": f"{verb} batch"},
        )
        try:
            yield run
        except BaseException:
            with suppress(OwnmarkError, OSError):
                results.log(run)
            raise
        results.log(run)


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.encode(errors="replace").decode()
    return f"'{text}" if _FORMULA.match(text) or _NUMERIC.match(text) else text
