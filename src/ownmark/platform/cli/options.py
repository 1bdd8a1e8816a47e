"""Options that several verbs share."""

from typing import Annotated

from typer import Option

MODELS, DOCUMENTS = "Models", "Documents"

Json = Annotated[bool, Option("--json", help="Print one JSON line per result.")]
Alpha = Annotated[float, Option(help="Chance of a false match, per suspect.")]
Password = Annotated[
    str | None,
    Option(envvar="OWNMARK_PASSWORD", help="Opens an encrypted PDF.", rich_help_panel=DOCUMENTS),
]
Factory = Annotated[
    str | None,
    Option(
        metavar="MODULE:FUNCTION",
        help="Builds the model that a bare state dict belongs to.",
        rich_help_panel=MODELS,
    ),
]
