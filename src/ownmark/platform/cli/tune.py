from typing import Annotated

from typer import Argument

from ownmark.platform.cli.options import Json, Password


def tune(
    scans: Annotated[
        list[str], Argument(help="Whole pages of a copy that you printed: images, PDFs or folders.")
    ],
    password: Password = None,
    as_json: Json = False,
) -> None:
    """Fine-tune the decoder of verify --blind to your printer and scanner."""
    from ownmark.platform.cli.terminal import open_vault, reporting

    with reporting(as_json) as terminal:
        vault = open_vault()
        tuning = vault.tune(scans, password=password)
        terminal.result(tuning.to_dict(), tuning.summary)
        terminal.point_to(vault, tuning.run_id)
