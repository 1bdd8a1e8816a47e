from typer import Exit

from ownmark.platform.cli.options import Json


def doctor(as_json: Json = False) -> None:
    """Check the key, the store, the ledger's signatures and the extras."""
    from ownmark.platform.cli.terminal import open_vault, reporting

    failed = False
    with reporting(as_json) as terminal:
        for check in open_vault().doctor():
            failed |= check.state == "failed"
            terminal.result(check.to_dict(), f"{check.state:<7}{check.part:<20}{check.detail}")
    raise Exit(1 if failed else 0)
