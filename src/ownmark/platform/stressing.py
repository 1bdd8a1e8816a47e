"""What a copy survives: verify it after each edit that a leak might go through."""

import json
import os
from dataclasses import asdict, dataclass
from typing import Any

from ownmark import progress
from ownmark.datasets import edits
from ownmark.errors import UsageError
from ownmark.media.brightness import Grey, Picture, Window, as_bytes
from ownmark.platform.home import Home
from ownmark.platform.verifying import require_copies
from ownmark.platform.verifying.images import opened
from ownmark.verifiers import suspects
from ownmark.verifiers.images import examine, load_targets

_SCENE_SIDE = 2048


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
    if not before.matches:
        raise UsageError(f"{label} is not one of our copies, so there is no mark to stress.")
    targets = [target for target in targets if target.name == before.name]

    with home.runs.start(f"stress {label}") as run:
        outcomes = []
        for name, edit in progress.track(list((edits.STANDARD | edits.HARDER).items()), "Editing"):
            found = examine(key, ledger, targets, Grey.of(edit(pixels)), name, alpha=alpha).finding
            traced = {m.copy for m in found.matches} == {m.copy for m in before.matches}
            scores = found.log10_p, found.scores.get("nc"), found.message
            outcomes.append(Outcome(label, name, traced, found.verdict, *scores, run.id))
        run.log(
            params={"copy": label, "alpha": alpha},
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
