"""The one-page report of a verification, for a reader who is no statistician."""

import base64
import io
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ownmark.registry.records import Issue
from ownmark.verifiers.findings import WHOLE, Finding, Tested

if TYPE_CHECKING:
    from ownmark.registry.ledger import Ledger

_MOST_NAMED = 8
_IN_WORDS = {1e-3: "a thousand", 1e-6: "a million", 1e-9: "a billion", 1e-12: "a trillion"}

_templates = Environment(
    loader=PackageLoader("ownmark.platform.reports", "."),
    autoescape=True,
    undefined=StrictUndefined,
)


def page(kind: str, finding: Finding, ledger: "Ledger", **details: Any) -> str:
    return _templates.get_template(f"{kind}.html").render(
        kind=kind,
        finding=finding,
        scores=finding.scores,
        matches=[(match, ledger.find(Issue, copy_id=match.copy)[0]) for match in finding.matches],
        tested=_grouped(finding.tested),
        limit=_IN_WORDS.get(finding.alpha, f"{1 / finding.alpha:.3g}"),
        owner=ledger.owner.fingerprint,
        now=datetime.now(UTC),
        **details,
    )


def _grouped(tested: Iterable[Tested]) -> list[tuple[str, str]]:
    """Return the parts that fared alike, named together, with what was done with them."""
    groups: dict[str, list[str]] = {}
    for each in tested:
        read = f"read for {' and '.join(each.schemes)}." if each.schemes else "not read."
        outcome = f"skipped. {each.skipped}" if each.skipped else f"{read} {each.doubt or ''}"
        groups.setdefault(outcome, []).append("all of it" if each.part == WHOLE else each.part)
    return [(_named(parts), outcome) for outcome, parts in groups.items()]


def _named(parts: list[str]) -> str:
    text = "; ".join(parts)
    if len(parts) > _MOST_NAMED:
        text = f"{parts[0]}; {parts[1]}; … {parts[-1]} ({len(parts):,} parts)"
    return text[0].upper() + text[1:]


def inline(plane: Any) -> str:
    from PIL import Image

    from ownmark.media.images import as_bytes

    file = io.BytesIO()
    Image.fromarray(as_bytes(plane)).save(file, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
