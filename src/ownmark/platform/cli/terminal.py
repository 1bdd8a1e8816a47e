"""Results on standard output, all else on standard error, and exit status 2 for any failure."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta
from typing import Any, TypeVar

import typer
from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

from ownmark import progress
from ownmark.errors import explain
from ownmark.platform.cli import garbage
from ownmark.platform.vault import Vault

T = TypeVar("T")

_QUIET_SECONDS = 30
_CONTROLS = dict.fromkeys((*range(9), *range(11, 32), *range(127, 160)), "?")


class Terminal:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self._out = sys.stdout
        self._errors = Console(stderr=True)

    def result(self, record: Mapping[str, Any], text: str | None) -> None:
        if self.as_json:
            print(json.dumps(record), file=self._out, flush=True)
        elif text is not None:
            self.say(text)

    def say(self, text: str) -> None:
        """For people only. Names from outside cannot steer the terminal."""
        if self.as_json:
            return
        if self._errors.is_terminal and self._out.isatty():
            self.note(text)  # above any bar
        else:
            print(text.translate(_CONTROLS), file=self._out, flush=True)

    def fail(self, record: Mapping[str, Any], reason: str) -> None:
        self.result(record, None)
        self.note(f"Error: {reason}")

    def note(self, text: str) -> None:
        self._errors.out(text.translate(_CONTROLS), highlight=False)

    def track(self, steps: Sequence[T], label: str) -> Iterator[T]:
        """A bar with the time remaining or, in a log, a line now and then."""
        garbage.expect(len(steps))
        if self._errors.is_terminal:
            columns = *Progress.get_default_columns(), MofNCompleteColumn()
            with Progress(
                *columns,
                console=self._errors,
                speed_estimate_period=600,
                transient=True,
                redirect_stdout=False,
            ) as bar:
                yield from bar.track(steps, description=escape(label))
            return
        start = told = time.monotonic()
        for done, step in enumerate(steps):
            if done and (now := time.monotonic()) > told + _QUIET_SECONDS:
                left, told = timedelta(seconds=round((now - start) * (len(steps) / done - 1))), now
                self.note(f"{label}: {done:,} of {len(steps):,}, about {left} left")
            yield step

    def tally(self, counts: Mapping[str, int]) -> None:
        self.say(", ".join(f"{count:,} {outcome}" for outcome, count in counts.items()))

    def point_to(self, vault: Vault, run_id: str | None = None) -> None:
        from shlex import quote

        uri = vault.tracking_uri
        place = uri if uri.startswith("http") else f"mlflow ui --backend-store-uri {quote(uri)}"
        self.say(f"MLflow run {run_id}: {place}" if run_id else f"MLflow: {place}")


@contextmanager
def reporting(
    as_json: bool, failure: Callable[[str], Mapping[str, Any]] | None = None
) -> Iterator[Terminal]:
    """`failure` gives the JSON line for a reason, where the verb has its own form."""
    terminal = Terminal(as_json)
    try:
        # Libraries and models print too, and must not break a pipe of JSON.
        with progress.shown_on(terminal), redirect_stdout(sys.stderr):
            yield terminal
    except typer.Exit:
        raise
    except Exception as error:
        reason = explain(error)
        terminal.fail(failure(reason) if failure else {"schema": 1, "reason": reason}, reason)
        raise typer.Exit(2) from None


def open_vault() -> Vault:
    """Under `mlflow run`, jobs log into the run that MLflow made."""
    return Vault.open(run_id=os.environ.get("MLFLOW_RUN_ID"))
