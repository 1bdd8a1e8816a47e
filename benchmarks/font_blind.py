"""The paper's test: 252 raw bits in 252 Chinese characters that training never saw, read blind."""

import sys

import numpy as np
from font_harness import CHINESE_FONTS, UNSEEN_CHINESE_FONT, Sample, drawn, text
from harness import describe_machine, report

from ownmark.datasets import captures, edits
from ownmark.media.pdf.typesetting import SIZE, typeset
from ownmark.schemes.font import blind
from ownmark.schemes.font.training.sheets import held_out
from ownmark.schemes.font.weights import shipped

SHEETS = int(sys.argv[1]) if sys.argv[1:] else 5


def at(sample, pixels_per_em):
    return drawn(sample.copy, 0, 72 * pixels_per_em // SIZE)


WAYS = {
    "screenshot, 32 px": lambda sample: at(sample, 32),
    "scaled to 32 px": lambda sample: edits.resize(at(sample, 48), 2 / 3),
    "screenshot, 16 px": lambda sample: at(sample, 16),
    "scaled to 16 px": lambda sample: edits.resize(at(sample, 32), 1 / 2),
    "16 px, JPEG 75": lambda sample: edits.jpeg(at(sample, 16), 75),
    "scan": lambda sample: captures.scan(at(sample, 50), np.random.default_rng(0)),
}


def right(sample, picture):
    """In reading order, so a miscut character spoils the rest of its line."""
    page = next(blind.cut(picture.astype(np.float32)))
    read = dict(zip(page.slots.tolist(), page.odds(shipped("decoder")) > 0, strict=True))
    return sum(bool(read.get(slot) == bit) for slot, bit in sample.bits.items())


describe_machine()
unseen = sorted(filter(held_out, set(text("zh"))))
unseen = [each for each in unseen if each.encode("gb2312", "ignore")]
for font in (*CHINESE_FONTS, UNSEEN_CHINESE_FONT):
    samples = []
    for seed in range(SHEETS):
        characters = "".join(np.random.default_rng(seed).choice(unseen, 252, replace=False))
        samples.append(Sample.of(typeset(characters.encode(), "test", font), font, seed))
    for name, way in WAYS.items():
        counts = [right(sample, way(sample)) for sample in samples]
        report(f"{font}, {name}", right=float(100 * np.mean(counts) / 252), of_252=counts)
