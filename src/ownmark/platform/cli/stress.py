from collections.abc import Iterator
from math import ceil
from typing import Annotated, Any

from typer import Argument, Option

from ownmark.platform.cli.options import MODELS, Alpha, Factory, Json, Password, Samples, Target


def stress(
    copy: Annotated[str, Argument(help="A marked model, photo, scene or PDF. It is not changed.")],
    data: Samples = None,
    target: Target = None,
    factory: Factory = None,
    others: Annotated[
        list[str] | None,
        Option(metavar="COPY", help="Another licensee's, to average with.", rich_help_panel=MODELS),
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(
            metavar="WORD", help="Only attacks with this in their name.", rich_help_panel=MODELS
        ),
    ] = None,
    alpha: Alpha = 1e-9,
    password: Password = None,
    as_json: Json = False,
) -> None:
    """Do to a copy what a leaker or a thief would, and show what its mark survives."""
    from ownmark.platform.cli.terminal import open_vault, reporting

    with reporting(as_json) as terminal:
        vault = open_vault()
        outcomes = vault.stress(
            copy,
            alpha=alpha,
            password=password,
            data=data,
            target=target,
            factory=factory,
            others=others or (),
            only=only or (),
        )
        for each in outcomes:
            terminal.result(each.to_dict(), None)
        for line in (_attacks if hasattr(outcomes[0], "attack") else _edits)(outcomes):
            terminal.say(line.rstrip())
        terminal.point_to(vault, outcomes[0].run_id)


def _edits(outcomes: list[Any]) -> Iterator[str]:
    heading = f"{'edit':42}{'result':14}{'nc':6}by chance"
    yield heading + "  message" * any(each.message for each in outcomes)
    for each in outcomes:
        result = "traced" if each.traced else each.verdict
        nc = "" if each.nc is None else f"{each.nc:.2f}"
        chance = f"1e{ceil(each.log10_p)}" if each.traced else ""
        yield f"{each.edit:42}{result:14}{nc:6}{chance:11}{each.message or ''}"
    yield f"Traced after {sum(each.traced for each in outcomes)} of {len(outcomes)} edits."


def _attacks(outcomes: list[Any]) -> Iterator[str]:
    yield f"{'attack':31}{'accuracy':>8}{'cost':>7}  {'kept':>5}  {'traced by':11}by chance"
    for each in outcomes:
        cost = f"{each.cost:.1f}{' ' if each.counts else '*'}"
        result = f"{each.layer:11}1e{ceil(each.log10_p)}" if each.traced else "lost"
        yield f"{each.attack:31}{each.accuracy:8.1%}{cost:>8} {each.kept:5.0%}  {result}"
    counted = [each for each in outcomes[1:] if each.counts]
    yield f"Traced after {sum(each.traced for each in counted)} of {len(counted)} attacks."
    if len(counted) < len(outcomes) - 1:
        yield "* It costs the thief over 3 points of accuracy, and is not counted."
    yield f"Plot: {outcomes[0].plot}"
