"""How visible twins are, and the learned deformation against plain waves of the same visibility."""

import sys
from functools import partial

import cv2
import numpy as np
from font_harness import CHINESE_FONTS, DOCUMENTS, Sample, drawn, text
from harness import describe_machine, report

from ownmark.datasets import captures, edits
from ownmark.media.fonts.outlines import portrait
from ownmark.media.pdf.typesetting import typeset
from ownmark.schemes.font import blind, deformation, record, scanning
from ownmark.schemes.font.deformation import EM, KNOTS, SIDE, blend
from ownmark.schemes.font.search import Library
from ownmark.schemes.font.weights import shipped
from ownmark.significance import score_bound

PLACES = (np.arange(SIDE) - (SIDE - 1) / 2) / EM
WAVES = np.array(
    [
        np.sin(2 * np.pi * PLACES / period + phase)
        for period in np.linspace(0.4, 0.8, 6)
        for phase in np.arange(6) * np.pi / 6
    ]
)
WAVE_KNOTS = np.linalg.lstsq(blend(PLACES), WAVES.T)[0].T


def waves(outlines):
    """For each axis, the wave that moves most edge once shift and ink spread are taken out."""
    fields = np.zeros((len(outlines), 4, KNOTS))
    for field, outline in zip(fields, outlines, strict=True):
        ink = cv2.GaussianBlur(portrait(outline, outline.centre, EM, SIDE), (0, 0), 0.6)
        y, x = np.gradient(ink)
        fitted = np.linalg.qr(np.stack([x, y, np.hypot(x, y), ink]).reshape(4, -1).T).Q
        for row, changes in ((0, WAVES[:, None] * x), (2, WAVES[:, ::-1, None] * y)):
            changes = changes.reshape(len(WAVES), -1)
            left = np.square(changes).sum(1) - np.square(changes @ fitted).sum(1)
            field[row] = WAVE_KNOTS[left.argmax()]
    return fields


def psnr(sample, page):
    """Over one-em-high cells around the glyphs alone, so that no margin or leading flatters it."""
    own = slice(*sample.glyphs.index.pages[page : page + 2])
    matrices = sample.glyphs.layout.matrices[own]
    ems = record.ems_of(matrices)
    dpi = 72 * 32 / np.median(ems)
    source, copy = (drawn(each, page, dpi).astype(float) for each in (sample.source, sample.copy))
    cells = np.zeros(source.shape, bool)
    low, high, _ = sample.glyphs.on(page)
    for left, right, baseline, em in zip(
        low[:, 0], high[:, 0], matrices[:, 2, 1], ems, strict=True
    ):
        box = np.array(
            [baseline - 0.85 * em, baseline + 0.15 * em, left - 0.04 * em, right + 0.04 * em]
        )
        top, bottom, first, last = np.rint(box * dpi / 72).astype(int)
        cells[top:bottom, first:last] = True
    return float(10 * np.log10(255**2 * cells.sum() / np.square(source - copy).sum()))


def read(sample, picture):
    """The share of bits that are right, and the bits of evidence in each glyph."""
    library = Library([sample.glyphs.index], lambda _: sample.glyphs.layout)
    reading = scanning.scan(library, picture.astype(np.float32)).pages[0][0]
    signs = np.array([2 * sample.bits[slot] - 1 for slot in reading.slots.tolist()])
    evidence = -float(score_bound(signs, reading.scores)) / np.log10(2) / len(signs)
    return f"{(signs * reading.scores > 0).mean():.1%}/{evidence:.2f}"


def read_blind(sample, picture, page):
    cut = next(blind.cut(picture.astype(np.float32)))
    odds = zip((cut.slots + (page << 32)).tolist(), cut.odds(shipped("decoder")), strict=True)
    return f"{np.mean([sample.bits[s] == (odd > 0) for s, odd in odds if s in sample.bits]):.1%}"


describe_machine()
SOURCES = {
    "Latin, Times": lambda: typeset(text("en")[20000:26000].encode(), "en", None),
    "Latin, Computer Modern": (DOCUMENTS / "pdf/latex-two-column.pdf").read_bytes,
    "Latin, Calibri": (DOCUMENTS / "pdf/word2016-english.pdf").read_bytes,
    "Chinese, Sungti": lambda: typeset(text("zh")[9000:11200].encode(), "zh", CHINESE_FONTS[0]),
    "Chinese, SimSun": (DOCUMENTS / "pdf/word2016-chinese-cybersecurity-law.pdf").read_bytes,
}
for title, content in SOURCES.items():
    for name, design in {"learned": deformation.learned, "waves": waves}.items():
        if sys.argv[1:] and name not in sys.argv:
            continue
        deform = partial(deformation.twins, design=design, centred=name == "learned")
        sample = Sample.of(content(), f"{title} {name}", deform=deform)
        screen, paper = drawn(sample.copy, 1, 96), drawn(sample.copy, 1, captures.DPI)
        random = np.random.default_rng(0)
        report(
            f"{title}, {name}",
            psnr=psnr(sample, 1),
            screenshot=read(sample, edits.jpeg(screen, 75)),
            scan=read(sample, captures.scan(paper, random)),
            photo=read(sample, captures.photo(paper, random)),
            blind=read_blind(sample, screen, 1),
        )
