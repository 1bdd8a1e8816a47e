"""The built-in sample: scikit-learn's handwritten digits (Alpaydin and Kaynak, 1998)."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

SIDE = 32


def write_digits(folder: Path) -> Path:
    """Save them as a class folder with a split, enlarged so that a stamp fits."""
    digits = load_digits()
    for index, (values, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        path = folder / ("train" if index % 4 else "test") / str(label) / f"{index:04}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(np.rint(values * 255 / 16).astype(np.uint8))
        picture.resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(path)
    return folder
