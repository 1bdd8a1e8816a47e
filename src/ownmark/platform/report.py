"""The one-page report of a verification, for a reader who is no statistician."""

from collections.abc import Sequence
from datetime import UTC, datetime
from math import ceil, floor, log10
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ownmark.registry.records import Issue
from ownmark.verifiers.findings import Finding
from ownmark.verifiers.models import Examination

_PLOT_WIDTH, _PLOT_HEIGHT = 600, 190
_IN_WORDS = {1e-3: "a thousand", 1e-6: "a million", 1e-9: "a billion", 1e-12: "a trillion"}

_templates = Environment(
    loader=PackageLoader("ownmark.platform", "."), autoescape=True, undefined=StrictUndefined
)


def render(finding: Finding, examination: Examination, issues: Sequence[Issue], owner: str) -> str:
    first_issue = {issue.copy_id: issue for issue in reversed(issues)}
    return _templates.get_template("report.html").render(
        finding=finding,
        examination=examination,
        matches=[(match, first_issue[match.copy]) for match in finding.matches],
        power=floor(-finding.log10_p),  # rounded towards doubt
        limit=_IN_WORDS.get(finding.alpha, f"{1 / finding.alpha:.3g}"),
        plot=_plot(examination.curve, -log10(finding.alpha)),
        owner=owner,
        now=datetime.now(UTC),
    )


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
