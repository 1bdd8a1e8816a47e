"""The reports on a picture. Only the owner's shows the suspect."""

from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from ownmark.media.brightness import Grey, Picture, Plane, reduced, whole
from ownmark.platform.reports import inline, page
from ownmark.platform.reports.detection import plots
from ownmark.schemes import schemes_of
from ownmark.schemes.ring import views
from ownmark.schemes.ring.search import Spectrum
from ownmark.schemes.ring.template import RADIUS
from ownmark.verifiers.findings import Finding
from ownmark.verifiers.images.searching import Examination

if TYPE_CHECKING:
    from ownmark.registry.ledger import Ledger

_SIDE = 340
_MOST_SHOWN = 20_000_000  # pixels of a scene. Past that, only the part that was read is shown
_LEAST_SPECTRUM = 16


def render(
    finding: Finding, ledger: "Ledger", parts: dict[str, dict[str, Any]], private: bool
) -> str:
    """`parts` has what `shown` gave for some parts of the suspect."""
    figures = matched(finding, parts) or dict(list(parts.items())[:1])
    main = next(iter(figures.values()), None)
    return page("image", finding, ledger, main=main, figures=figures if private else {})


def matched(finding: Finding, parts: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return those of the parts that hold a picture's copy."""
    pictured = (each.part for each in finding.matches if each.scheme in schemes_of("image"))
    return {part: parts[part] for part in pictured if part in parts}


def shown(examination: Examination, picture: Picture) -> dict[str, Any]:
    """What the page needs of the suspect."""
    reading, finding = examination.reading, examination.finding
    view = reading.view if reading else next(views.searched(picture))
    all_of_it = isinstance(picture, Grey) or np.prod(picture.size) <= _MOST_SHOWN
    part = picture if all_of_it and view.window != whole(picture) else Grey(view.brightness)
    preview = part.brightness(whole(part), reduced(part.size, max(max(part.size) / _SIDE, 1)))
    large = min(picture.size) >= _LEAST_SPECTRUM
    ellipse = reading.alignment.linear * RADIUS if reading else None
    reach = 0.5 if ellipse is None else min(1.5 * float(np.linalg.norm(ellipse, 2)), 0.5)
    # Unless the search made a finer one, which takes four times as long.
    spectrum = vars(view).get("spectrum") or (Spectrum.of(view.cleaned, 1) if large else None)
    return {
        "copies": examination.copies,
        "size": picture.size,
        "informed": bool(reading and reading.informed),
        "preview": inline(preview),
        "plots": examination.detection and plots(examination.detection, finding.scores["lmp"]),
        "partial": not all_of_it,
        "spectrum": large and spectrum and inline(_drawn(spectrum, reach)),
        "ellipse": None
        if ellipse is None
        else " ".join(f"{v / reach:.4f}" for v in ellipse.T.flat),
    }


def _drawn(spectrum: Spectrum, reach: float) -> Plane:
    """Both half planes out to `reach` cycles a pixel, with each peak wide enough to see."""
    cell = np.ceil(spectrum.bins[::-1] * 4 * reach / _SIDE).astype(int)
    y, x = np.mgrid[-reach : reach : _SIDE * 1j, -reach : reach : _SIDE * 1j].astype(np.float32)
    power = spectrum.at(cv2.dilate(spectrum.power, np.ones(cell)), x, y)
    return np.asarray(30 + 110 * np.log(np.maximum(power, 2) / 2).clip(0, 2) ** 2 / 2, np.float32)
