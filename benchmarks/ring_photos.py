"""Photos: their quality once marked, and which edits and attacks their mark survives."""

import sys

import cv2
import numpy as np
from harness import DATA, ROOT, describe_machine, named, report
from ring_harness import Agency, photos_of_512, pixels_of, ssim

from ownmark.datasets import edits

sys.path.append(str(ROOT / "tests"))
from pictures import folded, notched

ATTACKS = {
    "ring notched out": notched,
    "tile folded and subtracted": folded,
    "perspective of 10%": lambda grey: edits.perspective(grey, 0.1),
    "crop to 128 px": lambda grey: grey[200:328, 170:298],
}


def small(agency):
    psnrs, ssims, averaged = [], [], []
    for name, source in photos_of_512():
        file = agency.saved(f"{name}.png", source)
        copy, other = agency.mark(file), agency.mark(file, "second")
        marked = pixels_of(copy.output)
        psnrs.append(cv2.PSNR(source, marked))
        ssims.append(ssim(source, marked))
        for title, group in (("the 20 edits", edits.STANDARD), ("shared, 512 px", edits.HARDER)):
            for edit, apply in group.items():
                agency.trace(title, edit, copy, apply(marked))
        for attack, apply in ATTACKS.items():
            suspect = apply(cv2.cvtColor(marked, cv2.COLOR_RGB2GRAY))
            agency.trace(f"{attack}, blind", attack, copy, suspect)
            agency.trace(f"{attack}, with the original", attack, copy, suspect, original=source)
        mean = np.rint(marked / 2 + pixels_of(other.output) / 2).astype(np.uint8)
        averaged.append(set(named(agency.find(mean))))
    report("quality", mean_psnr=np.mean(psnrs), lowest_psnr=min(psnrs), mean_ssim=np.mean(ssims))
    report(
        "two copies averaged",
        both=sum(len(names) == 2 for names in averaged),
        one=sum(len(names) == 1 for names in averaged),
        neither=averaged.count(set()),
        a_third=sum(bool(names - {"buyer", "second"}) for names in averaged),
    )


def compressed(agency):
    """A JPEG keeps its tables, which makes a faint change harder to store."""
    psnrs = []
    for name, source in photos_of_512():
        file = agency.saved(f"{name}.jpg", source, quality=75)
        copy = agency.mark(file)
        marked = pixels_of(copy.output)
        psnrs.append(cv2.PSNR(pixels_of(file), marked))
        for edit, apply in edits.STANDARD.items():
            agency.trace("the 20 edits, from JPEG 75", edit, copy, apply(marked))
    report("quality, from JPEG 75", mean_psnr=np.mean(psnrs), lowest_psnr=min(psnrs))


def layouts(agency):
    """Each copy is pasted at a random place on a large photo, which is then saved as JPEG 85."""
    backdrops = sorted((DATA / "photos" / "large").iterdir())
    random = np.random.default_rng(0)
    pieces = {
        "whole": lambda pixels: pixels,
        "at 70%": lambda pixels: edits.resize(pixels, 0.7),
        "a crop of 320 px": lambda pixels: pixels[90:410, 110:430],
    }
    for number, (name, source) in enumerate(photos_of_512()):
        copy = agency.mark(agency.saved(f"{name}.png", source), "designer")
        backdrop = pixels_of(backdrops[number % len(backdrops)])[:970, :2040]
        for title, cut in pieces.items():
            piece, layout = cut(pixels_of(copy.output)), backdrop.copy()
            top, left = random.integers(np.subtract(layout.shape[:2], piece.shape[:2]))
            layout[top : top + len(piece), left : left + len(piece)] = piece
            agency.trace(f"in a 2 MP layout, {title}", title, copy, edits.jpeg(layout, 85))


def large(agency):
    for path in sorted((DATA / "photos" / "large").iterdir()):
        copy = agency.mark(path)
        marked = pixels_of(copy.output)
        size = (agency.folder / "buyer" / path.name).stat().st_size / path.stat().st_size
        report(path.name, psnr=cv2.PSNR(pixels_of(path), marked), size=size)
        for edit, apply in edits.HARDER.items():
            agency.trace("shared, large", edit, copy, apply(marked))


if __name__ == "__main__":
    describe_machine()
    agency = Agency("ring-photos")
    parts = small, compressed, layouts, large
    for part in [each for each in parts if each.__name__ in sys.argv] or parts:
        part(agency)
    agency.summarise()
