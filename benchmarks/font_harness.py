"""What the document benchmarks share. Leaks are drawn by poppler, which the reader never uses."""

import io
import subprocess
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from harness import DATA, WORK
from PIL import Image

from ownmark.datasets import captures, edits
from ownmark.media.pdf.master import Master, press_for
from ownmark.schemes.font import deformation, record
from ownmark.schemes.font.preparing import Marks, prepare

DOCUMENTS = DATA / "documents"
PASSWORD = "openpassword"
FOLDER = WORK / "documents"
FOLDER.mkdir(parents=True, exist_ok=True)

CHINESE_FONTS = ["BousungEG-Light-GB", "Noto Serif CJK SC", "Noto Sans CJK SC"]
UNSEEN_CHINESE_FONT = "WenQuanYi Zen Hei"


def text(name):
    return next((DOCUMENTS / "text").glob(f"{name}-*.txt")).read_text()


@lru_cache(16)
def drawn(pdf, page, dpi):
    pages = ["-f", str(page + 1), "-l", str(page + 1)]
    command = ["pdftoppm", "-gray", "-upw", PASSWORD, "-r", str(dpi), *pages, str(pdf)]
    return np.asarray(Image.open(io.BytesIO(subprocess.run(command, capture_output=True).stdout)))


@dataclass(frozen=True)
class Glyphs:
    """Where a document's glyphs are, to cut leaks of a known size."""

    index: record.Index
    layout: record.Layout

    def on(self, page):
        own = slice(*self.index.pages[page : page + 2])
        boxes = record.boxes_of(self.layout.windows[self.index.shapes[own]])
        corners = [record.on_page(boxes[:, side], self.layout.matrices[own]) for side in (0, 1)]
        return np.minimum(*corners), np.maximum(*corners), self.layout.slots[own]

    def pages(self, least):
        return np.flatnonzero(np.diff(self.index.pages) >= least).tolist()

    def crop(self, pixels, dpi, page, count, random):
        """Up to ten times as wide as high. It holds `count` glyphs' centres, and slices lines."""
        low, high, _ = self.on(page)
        centres = (low + high) / 2
        middle, shape = random.choice(centres), np.array([10 ** random.random(), 1])
        distances = (np.abs(centres - middle) / shape).max(1)
        reach = np.sort(distances)[count - 1 : count + 1].mean()
        inside = distances <= reach
        first = np.maximum(low[inside].min(0) - 2, middle - reach * shape).clip(0)
        last = np.minimum(high[inside].max(0) + 2, middle + reach * shape)
        (left, top), (right, bottom) = np.rint(np.array([first, last]) * dpi / 72).astype(int)
        return pixels[top:bottom, left:right]

    def leak(self, pdf, page, kind, random):
        if kind == "screenshot":
            dpi = int(random.choice([96, 108, 120, 144]))
            return edits.jpeg(self.crop(drawn(pdf, page, dpi), dpi, page, 80, random), 75)
        part = self.crop(drawn(pdf, page, captures.DPI), captures.DPI, page, 120, random)
        return captures.STANDARD[kind](part, random)


@dataclass(frozen=True)
class Sample:
    """A copy with raw bits, made with no vault."""

    source: Path
    copy: Path
    glyphs: Glyphs
    bits: dict  # by slot

    @classmethod
    def of(cls, content, name, seed=0, deform=deformation.twins):
        _, index, layout, packed = prepare(content, name, None, deform)
        slots = record.unpacked(Marks, packed).slots
        bits = np.random.default_rng(seed).integers(2, size=len(slots)).astype(np.uint8)
        source, copy = FOLDER / f"{name}-source.pdf", FOLDER / f"{name}-{seed}.pdf"
        source.write_bytes(content)
        with press_for(record.unpacked(Master, packed), name, None) as press:
            press.write(bits, copy)
        glyphs = Glyphs(
            record.unpacked(record.Index, index), record.unpacked(record.Layout, layout)
        )
        return cls(source, copy, glyphs, dict(zip(slots.tolist(), bits.tolist(), strict=True)))
