from typing import Annotated

from typer import Option

from ownmark.platform.cli.options import Json

_COLUMNS = ("issued", "name", "recipient", "scheme", "copy", "output")


def list_copies(
    to: Annotated[str | None, Option(help="Only this recipient's.")] = None,
    name: Annotated[str | None, Option(help="Only this asset's.")] = None,
    copy: Annotated[str | None, Option(help="Only the copy with this id.")] = None,
    as_json: Json = False,
) -> None:
    """List the copies in the ledger."""
    from rich.cells import cell_len, set_cell_size

    from ownmark.platform.cli.terminal import open_vault, reporting

    with reporting(as_json) as terminal:
        vault = open_vault()
        records = [each.to_dict() for each in vault.list(to=to, name=name, copy=copy)]
        # Padded, not wrapped, so that each copy stays one line for grep.
        rows = [_COLUMNS, *([record[column] for column in _COLUMNS] for record in records)]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        heading, *lines = ("  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows)
        terminal.say(heading if records else "No such copies.")
        for record, line in zip(records, lines, strict=True):
            terminal.result(record, line)
        terminal.point_to(vault)
