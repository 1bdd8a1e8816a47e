"""A model behind HTTP: how it is asked, how politely, and what it has already answered."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ownmark.errors import UsageError

PROTOCOLS = ("mlflow", "v2", "tf-serving")


@dataclass(frozen=True)
class Asking:
    """What the user says of an endpoint. The protocol is otherwise told from its URL."""

    protocol: str | None = None
    request: str | None = None  # JSON, with a placeholder for the input
    upload: str | None = None  # a form field for an image file, or - for the whole body
    answer: str | None = None  # the dotted path to the answers
    headers: Sequence[str] = ()  # each NAME=VARIABLE
    rate: float | None = None  # requests a second
    max_queries: int | None = None  # inputs
    journals: Path | None = None  # a folder, in which an unfinished run's answers are kept

    def __post_init__(self) -> None:
        if self.protocol not in (None, *PROTOCOLS):
            raise UsageError(f"--protocol {self.protocol} is not one of {', '.join(PROTOCOLS)}.")
        if sum(each is not None for each in (self.protocol, self.request, self.upload)) > 1:
            raise UsageError("Give only one of --protocol, --request and --upload.")
        if any(each is not None and not each > 0 for each in (self.rate, self.max_queries)):
            raise UsageError("--rate and --max-queries are above 0.")

    def header_values(self) -> dict[str, str]:
        """No message here quotes what was typed, which may be the secret itself."""
        found = {}
        for number, each in enumerate(self.headers, 1):
            name, _, variable = each.partition("=")
            value = os.environ.get(variable, "").strip()
            if not (value and name.replace("-", "_").isidentifier()):
                raise UsageError(
                    f"--header number {number} is not NAME=VARIABLE, with the header's value in "
                    "that environment variable, as in Authorization=MY_TOKEN."
                )
            if not (value.isascii() and value.isprintable()):
                raise UsageError(f"The value of the header {name} is not one line of ASCII.")
            found[name] = value
        return found
