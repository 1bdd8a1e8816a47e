from math import ceil
from typing import Annotated

from typer import Argument

from ownmark.platform.cli.options import Alpha, Json, Password


def stress(
    copy: Annotated[str, Argument(help="A marked photo, scene or PDF. It is not changed.")],
    alpha: Alpha = 1e-9,
    password: Password = None,
    as_json: Json = False,
) -> None:
    """Edit a copy as a leak would be edited, and show what its mark survives."""
    from ownmark.platform.cli.terminal import open_vault, reporting

    with reporting(as_json) as terminal:
        vault = open_vault()
        outcomes = vault.stress(copy, alpha=alpha, password=password)
        heading = f"{'edit':42}{'result':14}{'nc':6}by chance"
        terminal.say(heading + "  message" * any(each.message for each in outcomes))
        for each in outcomes:
            result = "traced" if each.traced else each.verdict
            nc = "" if each.nc is None else f"{each.nc:.2f}"
            chance = f"1e{ceil(each.log10_p)}" if each.traced else ""
            line = f"{each.edit:42}{result:14}{nc:6}{chance:11}{each.message or ''}"
            terminal.result(each.to_dict(), line.rstrip())
        terminal.say(
            f"Traced after {sum(each.traced for each in outcomes)} of {len(outcomes)} edits."
        )
        terminal.point_to(vault, outcomes[0].run_id)
