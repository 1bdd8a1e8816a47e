"""Options that several verbs share."""

from typing import Annotated

from typer import Option

Json = Annotated[bool, Option("--json", help="Print one JSON line per result.")]
Factory = Annotated[
    str | None,
    Option(metavar="MODULE:FUNCTION", help="Builds the model that a bare state dict belongs to."),
]
