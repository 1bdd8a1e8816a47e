"""The picture of what a model's copy survives."""

from collections.abc import Sequence
from math import log10
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from ownmark.classifiers.metrics import png

if TYPE_CHECKING:
    from ownmark.platform.stressing.models import Theft

_TRACED, _LOST, _COST, _LINE = "#1f7a4d", "#c2452d", "#7b8794", "#1c2430"


def plotted(thefts: Sequence["Theft"], alpha: float, most_cost: float) -> bytes:
    figure = Figure((10, 1.5 + 0.3 * len(thefts)), layout="constrained")
    cost, evidence = figure.subplots(1, 2, sharey=True, width_ratios=(2, 3))
    names = [each.attack for each in thefts]
    cost.barh(names, [each.cost for each in thefts], 0.6, color=_COST)
    cost.axvline(most_cost, color=_LINE, linestyle="--", linewidth=1, label="spoils the model")
    cost.set(title="What it costs the thief", xlabel="points of accuracy lost")

    colours = [_TRACED if each.traced else _LOST for each in thefts]
    bars = evidence.barh(names, [-each.log10_p for each in thefts], 0.6, color=colours)
    evidence.bar_label(
        bars, [each.layer if each.traced else "lost" for each in thefts], padding=7, fontsize=8
    )
    alone = [-each.labels_log10_p for each in thefts]
    evidence.scatter(
        alone,
        names,
        18,
        "white",
        edgecolors=_LINE,
        zorder=3,
        clip_on=False,
        label="from labels alone",
    )
    evidence.axvline(
        -log10(alpha), color=_LINE, linestyle="--", linewidth=1, label="needed to name"
    )
    evidence.set(title="What evidence remains", xlabel="one chance in 10 to the power of")
    evidence.margins(x=0.14)
    cost.invert_yaxis()
    for axes in (cost, evidence):
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(
            loc="upper center", bbox_to_anchor=(0.5, -2.2 / len(thefts)), ncols=2, frameon=False
        )
    return png(figure)
