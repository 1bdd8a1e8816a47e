"""What the ring's benchmarks share: a ledger of 1,000 copies, and the split of the photos.

Settings were tuned on every other photo, which --tuning selects. Figures are from the rest.
"""

import sys
from collections import Counter

import cv2
import numpy as np
from harness import DATA, fresh_vault, named, report
from PIL import Image

from ownmark.datasets import synthetic
from ownmark.media.brightness import Grey
from ownmark.schemes.ring import informed
from ownmark.verifiers.images.judging import examine
from ownmark.verifiers.images.targets import load_targets

COPIES = 1000
HALF = slice(0 if "--tuning" in sys.argv else 1, None, 2)


def photos_of_512():
    """The middles of the Kodak and CID22 photos."""
    for folder in ("kodak", "cid22"):
        for path in sorted((DATA / "photos" / folder).iterdir())[HALF]:
            pixels = pixels_of(path)
            top, left = ((side - 512) // 2 for side in pixels.shape[:2])
            yield path.stem, pixels[top : top + 512, left : left + 512]


def pixels_of(path):
    return np.asarray(Image.open(path).convert("RGB"))


def ssim(first, second):
    """Wang et al. (2004), with their Gaussian window, over the three channels."""
    x, y = first.astype(float), second.astype(float)
    mx, my, xx, yy, xy = (cv2.GaussianBlur(v, (11, 11), 1.5) for v in (x, y, x * x, y * y, x * y))
    means = (2 * mx * my + 2.55**2) / (mx**2 + my**2 + 2.55**2)
    return float(
        np.mean(means * (2 * (xy - mx * my) + 7.65**2) / (xx + yy - mx**2 - my**2 + 7.65**2))
    )


class Agency:
    """A new vault that has issued 1,000 copies before any that is measured."""

    def __init__(self, name):
        self.vault = fresh_vault(name)
        self.folder = self.vault.path
        filler = self.saved("filler.jpg", synthetic.picture(1, 256, 256), quality=95)
        others = [f"other-{number}" for number in range(COPIES)]
        self.vault.mark(filler, others, out=self.folder / "others" / "{to}.jpg")
        self.outcomes, self._opened = Counter(), None

    def saved(self, name, pixels, **options):
        Image.fromarray(pixels).save(self.folder / name, **options)
        return self.folder / name

    def mark(self, source, recipient="buyer", **options):
        self._opened = None
        return self.vault.mark(source, recipient, out=self.folder / "{to}" / "{file}", **options)[0]

    def find(self, suspect, original=None, step=1):
        """As `verify` does, without logging a run for each of thousands of suspects."""
        if not self._opened:
            key, ledger = self.vault._home.key(), self.vault._home.ledger()
            self._opened = key, ledger, load_targets(key, ledger)
        source = None if original is None else informed.Original(Grey.of(original), step)
        picture = Grey.of(suspect) if isinstance(suspect, np.ndarray) else suspect
        return examine(*self._opened, picture, "suspect", original=source).finding

    def trace(self, group, edit, copy, suspect, **options):
        finding = self.find(suspect, **options)
        traced = [match.copy for match in finding.matches] == [copy.copy]
        if not traced:
            print(f"  missed {copy.source.rpartition('/')[2]}, {edit}: {finding.verdict}", end=" ")
            print(f"1e{finding.log10_p:.0f} {named(finding) or ''} {(finding.reason or '')[:40]}")
        wrong = sum(match.copy != copy.copy for match in finding.matches)
        nc = finding.scores.get("nc", 0.5)
        for name, value in {"cases": 1, "traced": traced, "wrong": wrong, "nc": nc}.items():
            self.outcomes[group, name] += value
        return finding

    def summarise(self):
        for group in dict.fromkeys(group for group, _ in self.outcomes):
            cases, traced, wrong, nc = (
                self.outcomes[group, n] for n in ("cases", "traced", "wrong", "nc")
            )
            report(
                group,
                traced=f"{traced}/{cases}",
                share=traced / cases,
                wrong=wrong,
                mean_nc=nc / cases,
            )
