"""Draw the pictures of docs/images.md from a generated photo. The report needs chromium."""

import contextlib
import sys

import numpy as np
from harness import ROOT, fresh_vault
from PIL import Image

from ownmark.datasets import edits, synthetic

sys.path.append(str(ROOT / "tests"))
from programs import browser

PICTURES = ROOT / "docs" / "pictures"

if __name__ == "__main__":
    vault, source = fresh_vault("pictures"), synthetic.picture(3)
    with contextlib.chdir(vault.path):
        Image.fromarray(source).save("proof.png")
        marked = np.asarray(Image.open(vault.mark("proof.png", "acme")[0].output))
        difference = np.uint8((128 + 20 * (marked.astype(int) - source)).clip(0, 255))
        Image.fromarray(np.hstack([source, marked, difference])).save(
            PICTURES / "mark.jpg", quality=88
        )
        Image.fromarray(edits.crop(edits.rotate(marked, 25), 0.6)).save("leak.jpg", quality=85)
        report = vault.verify("leak.jpg").owner_report
        shot = f"--screenshot={PICTURES / 'report.png'}", "--window-size=780,1000"
        browser(vault.path / "profile", *shot, f"file://{report}")
