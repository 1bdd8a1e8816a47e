"""The report on a model."""

from collections.abc import Sequence
from math import ceil, log10
from typing import Any

from ownmark.platform.reports import page
from ownmark.registry.ledger import Ledger
from ownmark.verifiers.findings import Finding
from ownmark.verifiers.models.examining import Examination

_PLOT_WIDTH, _PLOT_HEIGHT = 600, 190


def render(finding: Finding, ledger: Ledger, examination: Examination) -> str:
    plot = _plot(examination.curve, -log10(finding.alpha))
    charted = (each.recipient for each in finding.matches if each.copy == examination.charted)
    legend = next(charted, "closest copy")
    return page("model", finding, ledger, examination=examination, plot=plot, legend=legend)


def _plot(curve: Sequence[tuple[int, float, float]], threshold: float) -> dict[str, Any] | None:
    """Coordinates for the template's SVG. Importing a plotting library would double the wait."""
    if not curve:
        return None
    across = curve[-1][0]
    top = max(1.3 * threshold, *(-best for _, best, _ in curve))
    rise, run = _tick(top), _tick(across)
    top = rise * ceil(top / rise)

    def x(queries: float) -> float:
        return round(_PLOT_WIDTH * queries / across, 1)

    def y(evidence: float) -> float:
        return round(_PLOT_HEIGHT * (1 - evidence / top), 1)

    return {
        "width": _PLOT_WIDTH,
        "height": _PLOT_HEIGHT,
        "best": " ".join(f"{x(queries)},{y(-best)}" for queries, best, _ in curve),
        "rest": " ".join(f"{x(queries)},{y(-rest)}" for queries, _, rest in curve),
        "threshold": y(threshold),
        "columns": [(value, x(value)) for value in range(0, across + 1, run)],
        "rows": [(value, y(value)) for value in range(0, top + 1, rise)],
    }


def _tick(span: float) -> int:
    return next(tick for tick in (1, 2, 5, 10, 20, 50, 100) if span <= 6 * tick or tick == 100)
