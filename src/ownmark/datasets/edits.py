"""What happens to a picture between a recipient and a leak. Each edit maps bytes to bytes."""

import io
from collections.abc import Callable
from functools import partial
from math import sqrt
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

Array = NDArray[Any]
"""(height, width) or (height, width, 3), of 8 bits."""


def jpeg(pixels: Array, quality: int) -> Array:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def noise(pixels: Array, deviation: float, seed: int = 0) -> Array:
    grain = np.random.default_rng(seed).standard_normal(pixels.shape, np.float32)
    return np.asarray(np.rint(pixels + deviation * grain).clip(0, 255).astype(np.uint8))


def blur(pixels: Array, deviation: float) -> Array:
    return cv2.GaussianBlur(pixels, (0, 0), deviation)


def resize(
    pixels: Array, factor: float, resample: Image.Resampling = Image.Resampling.BICUBIC
) -> Array:
    size = round(pixels.shape[1] * factor), round(pixels.shape[0] * factor)
    return np.asarray(Image.fromarray(pixels).resize(size, resample))


def crop(pixels: Array, area: float) -> Array:
    """Keep this share of the area, off centre."""
    height, width = (round(side * sqrt(area)) for side in pixels.shape[:2])
    top, left = round(0.29 * (pixels.shape[0] - height)), round(0.83 * (pixels.shape[1] - width))
    return pixels[top : top + height, left : left + width]


def affine(pixels: Array, matrix: ArrayLike) -> Array:
    """Apply a 2x2 map about the centre, in the same frame."""
    size, linear = pixels.shape[1::-1], np.asarray(matrix, float)
    centre = (np.array(size) - 1) / 2
    return cv2.warpAffine(pixels, np.c_[linear, centre - linear @ centre], size)


def rotate(pixels: Array, degrees: float) -> Array:
    return affine(pixels, cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2])


def perspective(pixels: Array, lean: float) -> Array:
    """Narrow the top edge by this share on each side."""
    height, width = pixels.shape[:2]
    corners = np.array([(0, 0), (width, 0), (0, height), (width, height)], np.float32)
    moved = corners + np.array([(1, 0), (-1, 0), (0, 0), (0, 0)], np.float32) * float(lean * width)
    return cv2.warpPerspective(pixels, cv2.getPerspectiveTransform(corners, moved), (width, height))


STANDARD: dict[str, Callable[[Array], Array]] = {
    "none": lambda pixels: pixels,
    **{f"JPEG {each}": partial(jpeg, quality=each) for each in (90, 75, 50, 30)},
    **{f"noise {each}": partial(noise, deviation=each) for each in (5, 10)},
    "blur 1": partial(blur, deviation=1),
    "median 3": lambda pixels: cv2.medianBlur(pixels, 3),
    **{f"resize {each}": partial(resize, factor=each) for each in (0.5, 0.75, 1.5)},
    **{f"crop to {each:.0%}": partial(crop, area=each) for each in (0.5, 0.25)},
    **{f"rotate {each}": partial(rotate, degrees=each) for each in (2, 15, 45, 90)},
    "shear 10%": partial(affine, matrix=[[1.0, 0.1], [0.0, 1.0]]),
    "mirror": lambda pixels: pixels[:, ::-1],
}


def shared(pixels: Array, side: int = 1080, quality: int = 75) -> Array:
    """As a social network or a messenger passes it on."""
    return jpeg(resize(pixels, min(side / max(pixels.shape[:2]), 1)), quality)


def screenshot(pixels: Array) -> Array:
    """Scaled by an odd factor, and shown off centre on a page with lines of text."""
    page = np.full((1080, 1920, *pixels.shape[2:]), 245, np.uint8)
    for line in range(40, 1080, 26):
        cv2.putText(page, f"Line {line} of a page about nothing", (30, line), 0, 0.55, (40,) * 3)
    shown = resize(pixels, min(1.37, 1213 / pixels.shape[1], 907 / pixels.shape[0]))
    page[131:, 649:][: shown.shape[0], : shown.shape[1]] = shown
    return page


HARDER: dict[str, Callable[[Array], Array]] = {
    "shared at 1080 px": shared,
    "shared twice": lambda pixels: shared(shared(pixels, 1600, 80), 1080, 60),
    "screenshot": screenshot,
    "screenshot, shared": lambda pixels: shared(screenshot(pixels), 1600),
    "shared, screenshot": lambda pixels: screenshot(shared(pixels)),
    "crop to 50%, shared": lambda pixels: shared(crop(pixels, 0.5)),
    "rotate 7, crop to 50%, shared": lambda pixels: shared(crop(rotate(pixels, 7), 0.5)),
    "mirror, shared, noise 5": lambda pixels: noise(shared(pixels[:, ::-1]), 5),
}
