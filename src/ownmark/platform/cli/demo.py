from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from ownmark.platform.cli.options import Json


def demo(
    data: Annotated[
        str | None, Option(metavar="PATH", help="A class folder. Default: built-in digits.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="A new folder for its vault. Default: a temporary one.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Mark, leak and trace a picture, a document and a model, in a vault of its own."""
    from ownmark.platform.cli.terminal import reporting

    with reporting(as_json) as terminal:
        from ownmark.platform.demo import Demo

        story = Demo(out, data, terminal)
        story.tell()
        terminal.point_to(story.vault)
    raise Exit(0 if story.as_expected else 1)
