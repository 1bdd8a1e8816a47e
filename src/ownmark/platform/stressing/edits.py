"""What a copy survives: verify it after each edit that a leak might go through."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ownmark import progress
from ownmark.datasets import captures, edits
from ownmark.errors import UsageError
from ownmark.media.brightness import Grey, Picture, Window
from ownmark.media.images import as_bytes
from ownmark.platform.home import Home
from ownmark.platform.verifying import require_copies
from ownmark.platform.verifying.images import opened
from ownmark.verifiers import suspects
from ownmark.verifiers.findings import Finding
from ownmark.verifiers.images.judging import examine
from ownmark.verifiers.images.targets import load_targets

_SCENE_SIDE = 2048
_PARAGRAPH = 200


@dataclass(frozen=True)
class Outcome:
    copy: str
    edit: str
    traced: bool  # the same recipients are named as before the edit
    verdict: str
    log10_p: float
    nc: float | None
    message: str | None
    run_id: str

    def to_dict(self) -> dict[str, Any]:
        return {"schema": 1, **asdict(self)}


def stress_image(home: Home, copy: str | os.PathLike[str], alpha: float) -> list[Outcome]:
    ledger, key, label = home.ledger(), home.key(), suspects.describe(copy)
    require_copies(home, ledger, "image", None)
    targets = load_targets(key, ledger)
    with opened(copy) as (picture, _):
        before = examine(key, ledger, targets, picture, label, alpha=alpha).finding
        pixels = _as_shown(picture)
    targets = [target for target in targets if target.name == before.name]

    def after(name: str) -> Finding:
        edited = Grey.of(every[name](pixels))
        return examine(key, ledger, targets, edited, name, alpha=alpha).finding

    every = edits.STANDARD | edits.HARDER
    return _tabled(home, before, list(every), after)


def stress_document(
    home: Home, copy: str | os.PathLike[str], alpha: float, password: str | None
) -> list[Outcome]:
    """Its fullest page among the first few read: whole, and then one paragraph's worth."""
    from ownmark.media.pdf import opening
    from ownmark.media.pdf.rendering import pages_of
    from ownmark.verifiers import documents
    from ownmark.verifiers.pages import Pages, of_pdf
    from ownmark.verifiers.shelf import Shelf

    ledger, label = home.ledger(), suspects.describe(copy)
    require_copies(home, ledger, "document", None)
    shelf = Shelf.open(home.key(), ledger, None, home.kept)
    content = opening.content_of(Path(copy).expanduser(), label)
    password = opening.checked(content, label, password)
    with of_pdf(content, label, password) as suspect:
        examination = documents.examine(shelf, suspect, alpha)
    parts = {}
    if examination.finding.matches:
        reading = max(examination.readings, key=lambda each: len(each.slots))
        with pages_of(content, label, password) as pages:
            page = pages.picture(reading.picture, captures.DPI, uncropped=True)[0]
        places = reading.matrices[:, 2] * page.shape[1] / reading.size[0]
        parts = {"page": page, f"{_PARAGRAPH} glyphs": captures.around(page, places, _PARAGRAPH)}
    every = {f"{part}, {way}": (part, way) for part in parts for way in captures.STANDARD}

    def after(name: str) -> Finding:
        part, way = every[name]
        leak = captures.STANDARD[way](parts[part], np.random.default_rng(0)).astype(np.float32)
        return documents.examine(shelf, Pages(name, [(0, leak)], 1), alpha).finding

    return _tabled(home, examination.finding, list(every), after)


def _tabled(
    home: Home, before: Finding, names: list[str], after: Callable[[str], Finding]
) -> list[Outcome]:
    label = before.suspect
    if not before.matches:
        raise UsageError(f"{label} is not one of our copies, so there is no mark to stress.")
    with home.runs.start(f"stress {label}") as run:
        outcomes = []
        for name in progress.track(names, "Editing"):
            found = after(name)
            traced = {m.copy for m in found.matches} == {m.copy for m in before.matches}
            scores = found.log10_p, found.scores.get("nc"), found.message
            outcomes.append(Outcome(label, name, traced, found.verdict, *scores, run.id))
        run.log(
            params={"copy": label, "alpha": before.alpha},
            metrics={"edits": len(outcomes), "traced": sum(each.traced for each in outcomes)},
            tags={"job": "stress", "name": before.name},
        )
        run.put("stress.json", json.dumps([each.to_dict() for each in outcomes], indent=1).encode())
    return outcomes


def _as_shown(picture: Picture) -> edits.Array:
    """In 8 bits of grey, which is all that the reader uses. Of a large scene, the middle."""
    size = picture.size
    if not isinstance(picture, Grey):
        size = min(size[0], _SCENE_SIDE), min(size[1], _SCENE_SIDE)
    window = Window((picture.size[0] - size[0]) // 2, (picture.size[1] - size[1]) // 2, *size)
    return as_bytes(picture.brightness(window, size))
