"""Options that several verbs share."""

from typing import Annotated

from typer import Option

MODELS, ENDPOINTS, DOCUMENTS, BATCHES = "Models", "Endpoints", "Documents", "Batches"

Json = Annotated[bool, Option("--json", help="Print one JSON line per result.")]
Alpha = Annotated[float, Option(help="Chance of a false match, per suspect.")]
Password = Annotated[
    str | None,
    Option(envvar="OWNMARK_PASSWORD", help="Opens an encrypted PDF.", rich_help_panel=DOCUMENTS),
]
Samples = Annotated[
    str | None,
    Option(
        "--data",
        metavar="PATH",
        help="A folder of class folders, its zip, or a table.",
        rich_help_panel=MODELS,
    ),
]
Target = Annotated[
    str | None, Option(metavar="COLUMN", help="A table's labels.", rich_help_panel=MODELS)
]
Factory = Annotated[
    str | None,
    Option(
        metavar="MODULE:FUNCTION",
        help="Builds the model that a bare state dict belongs to.",
        rich_help_panel=MODELS,
    ),
]
Jobs = Annotated[
    int | None,
    Option(metavar="N", help="Workers. Default: one for each core.", rich_help_panel=BATCHES),
]
Ray = Annotated[
    str | None,
    Option(
        metavar="ADDRESS", help="Use this Ray cluster. local starts one.", rich_help_panel=BATCHES
    ),
]
Csv = Annotated[
    str | None,
    Option(metavar="FILE", help="Write the results for a spreadsheet.", rich_help_panel=BATCHES),
]
