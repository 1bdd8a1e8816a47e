"""Generated pictures with the statistics of real ones: a sky, and things that hide each other."""

import cv2
import numpy as np

from ownmark.media.images import Pixels


def picture(seed: int, width: int = 512, height: int = 512) -> Pixels:
    """A "dead leaves" picture (Lee, Mumford and Huang, 2001), with grain of every size on it."""
    random = np.random.default_rng(seed)
    sky = random.uniform(90, 230, (2, 2, 3)).astype(np.float32)
    canvas = cv2.resize(sky, (width, height), interpolation=cv2.INTER_LINEAR).astype(np.uint8)
    covered = np.zeros((height, width), np.uint8)
    count, horizon = int(random.integers(200, 2500)), random.uniform(0, 0.45) * height
    tint = random.uniform(-30, 30, 3)
    for radius in np.sort(max(width, height) / 130 * (1 + random.pareto(1.6, count)))[::-1]:
        radius = min(radius, min(width, height) / 6)
        centre = random.uniform(0, width), random.uniform(horizon + radius, height + radius)
        leaf = centre, (2 * radius, 2 * radius * random.uniform(0.2, 1)), random.uniform(0, 180)
        colour = random.uniform(40, 210) + tint + random.normal(0, 14, 3)
        cv2.ellipse(canvas, leaf, colour.tolist(), -1, cv2.LINE_AA)
        cv2.ellipse(covered, leaf, 1, -1)
    grain = sum(
        cv2.resize(random.standard_normal((height // n + 1, width // n + 1), "f"), (width, height))
        for n in (1, 2, 4, 8, 16)
    )
    textured = canvas + (grain * (0.3 + random.uniform(1, 6) * covered))[..., None]
    return np.rint(cv2.GaussianBlur(textured, (0, 0), 0.6)).clip(0, 255).astype(np.uint8)


_WHO = "The board,Our auditor,The northern office,A major supplier,The finance team,Legal counsel"
_DID = "approved,questioned,postponed,reviewed,rejected,welcomed,quietly funded,asked to revisit"
_WHAT = "merger,lease,pension scheme,export licence,price increase,joint venture,buyback,new plant"
_WHEN = "before the audit,by a narrow vote,in closed session,without debate,after much delay"


def minutes(seed: int, paragraphs: int) -> str:
    """Of a meeting that never was."""
    random = np.random.default_rng(seed)

    def sentence() -> str:
        who, did, what, when = (random.choice(s.split(",")) for s in (_WHO, _DID, _WHAT, _WHEN))
        return f"{who} {did} the {what} {when}, at a cost of {random.integers(2, 900)} million."

    items = (" ".join(sentence() for _ in range(4)) for _ in range(paragraphs))
    return "\n\n".join(f"{number}. {item}" for number, item in enumerate(items, 1))
