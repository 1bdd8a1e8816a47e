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

from ownmark import progress
from ownmark.errors import OutputError, OwnmarkError, UsageError, explain
from ownmark.media import buckets
from ownmark.media.files import scratch_folder
from ownmark.verifiers.suspects import describe

if TYPE_CHECKING:
    from ownmark.media.listing import Listing
    from ownmark.platform.home import Home
    from ownmark.registry.runs import Run

TABLE = "results.json"
PARTIAL = "PARTIAL: the job ended early. Run the same command again."

# What a spreadsheet would run, or would read as a number or a date and so change.
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_NUMERIC = re.compile(r"(?![1-9]\d{0,10}$)\d[\d.,:/ eE+%-]*$")


class Table:
    """Its rows wait on disk, however many they are."""

    def __init__(
        self, columns: Sequence[str], rows: IO[str], scratch: Path, place: str | None, force: bool
    ) -> None:
        self.tally: Counter[str] = Counter()
        self._columns, self._rows, self._scratch = columns, rows, scratch
        self._unsaved, self._force = place, force

    def add(self, outcome: str, row: Mapping[str, Any]) -> None:
        self._rows.write(json.dumps([row.get(column) for column in self._columns]) + "\n")
        self.tally[outcome] += 1

    def log(self, run: "Run") -> None:
        """In the form of `mlflow.log_table`, which would hold it all in memory."""
        self._rows.seek(0)
        with (path := self._scratch / TABLE).open("w") as file:
            file.write(f'{{"columns": {json.dumps(self._columns)}, "data": [')
            file.writelines("," * bool(number) + row for number, row in enumerate(self._rows))
            file.write("]}")
        run.put_table(TABLE, path)
        run.log(metrics=self.tally)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Write the CSV when the block ends, however it ends, unless that was done already."""
        try:
            yield
        except BaseException as ending:
            if (place := self._unsaved) and (count := self.tally.total()):
                told = f"{place} is partial: the job ended early, after {count:,} of its results."
                try:
                    self._save(place, partial=True)
                except (OwnmarkError, OSError) as error:  # it must not hide why the job ended
                    told = f"The results so far were not saved: {explain(error)}"
                progress.note(told)
                ending.add_note(told)
            raise
        if self._unsaved:
            self._save(self._unsaved, partial=False)

    def _save(self, place: str, partial: bool) -> None:
        from ownmark.platform.marking import outputs

        self._rows.seek(0)
        # Without a byte-order mark, Excel misreads every script but English.
        with (path := self._scratch / "csv").open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(self._columns)
            writer.writerows(map(_cell, json.loads(row)) for row in self._rows)
            if partial:
                writer.writerow([PARTIAL, *[""] * (len(self._columns) - 1)])
        try:
            outputs.publish(place, path, self._force)
        except OutputError:
            self._unsaved = None  # a second try would fail in the same way
            raise
        self._unsaved = None


@contextmanager
def table(
    columns: Sequence[str], place: str | os.PathLike[str] | None, force: bool
) -> Iterator[Table]:
    """It is written to `place` as CSV, with a last row that says so if the job ended early.

    Such a partial file is replaced without `force`, so that the same command can finish the job.
    """
    from ownmark.platform.marking import outputs

    if place is not None:
        place = os.fspath(place)
        place = place if buckets.is_object(place) else str(Path(place).expanduser())
        if not place.lower().endswith(".csv"):
            raise UsageError(f"--csv {place} does not end in .csv.")
        force = force or _is_partial(place, len(columns))
        try:
            outputs.check_free(place, "", force)
        except OutputError as error:  # --force would also make every copy again
            raise OutputError(str(error).replace("Use --force to replace", "Delete")) from None
    with scratch_folder() as scratch, (scratch / "rows").open("w+") as rows:
        made = Table(columns, rows, scratch, place, force)
        with made.saving():
            yield made


@contextmanager
def batch_run(home: "Home", verb: str, listing: "Listing", results: Table) -> Iterator["Run"]:
    """It gets the table however the batch ends. The CSV comes first, as MLflow may be lost."""
    count = len(listing.items)
    with home.runs.start(f"{verb} {count:,} files") as run:
        run.log(
            params={"files": count, "given": ", ".join(map(describe, listing.given))},
            tags={"job": f"{verb} batch"},
        )
        try:
            with results.saving():
                yield run
        except BaseException:
            with suppress(OwnmarkError, OSError):
                results.log(run)
            raise
        results.log(run)


def _is_partial(place: str, columns: int) -> bool:
    """Whether the file there ends in the row that a job leaves when it ends early."""
    row = f"\n{PARTIAL}{',' * (columns - 1)}\r\n".encode()
    with suppress(OwnmarkError, OSError):
        if buckets.is_object(place):
            with buckets.reaching(place) as store:
                return bool(store.tail(place, len(row)) == row)
        if Path(place).is_file():
            with Path(place).open("rb") as file:
                file.seek(-len(row), os.SEEK_END)
                return file.read() == row
    return False


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.encode(errors="replace").decode()
    return f"'{text}" if _FORMULA.match(text) or _NUMERIC.match(text) else text
