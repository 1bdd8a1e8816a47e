"""The 'WM' stamp of Gupta et al. (2021). It is public, so it is scored but never decides."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from ownmark.media.images import Pixels
from ownmark.media.inputs import InputSpec
from ownmark.schemes.trigger import views
from ownmark.schemes.trigger.patterns import Header
from ownmark.schemes.trigger.synthesis import resample

CLASS_NAME = "WM"
MIN_SIDE = 24

# Drawn as strokes in a unit square, so that no font can change it.
_W = [(0.04, 0.41), (0.085, 0.59), (0.13, 0.45), (0.175, 0.59), (0.22, 0.41)]
_M = [(0.27, 0.59), (0.27, 0.41), (0.345, 0.55), (0.42, 0.41), (0.42, 0.59)]
_CANVAS = 512


def stamped(pixels: NDArray[Any]) -> Pixels:
    """Write a white 'WM', edged in black, on the left of each image."""
    height, width = pixels.shape[1:3]
    result = pixels.astype(np.float32)
    for shade, thickness in ((0, 0.06), (255, 0.028)):
        canvas = Image.new("L", (_CANVAS, _CANVAS))
        for letter in (_W, _M):
            points = [(x * _CANVAS, y * _CANVAS) for x, y in letter]
            ImageDraw.Draw(canvas).line(points, 255, round(thickness * _CANVAS), joint="curve")
        ink = np.asarray(canvas.resize((width, height), Image.Resampling.BOX))[..., None] / 255
        result = result * (1 - ink) + shade * ink
    return np.rint(np.clip(result, 0, 255)).astype(np.uint8)


def carriers(header: Header, count: int, random: views.Random) -> Pixels:
    """Soft clouds to stamp where no scan is at hand. They hold nothing keyed."""
    assert isinstance(header.spec, InputSpec) and header.standardised
    height, width, channels = header.spec.size
    mean, std = header.standardised.per_channel(channels)
    clouds = resample(random.normal(size=(count, 5, 5, 1)), height, width)
    return np.rint(np.clip(mean + 0.7 * std * clouds, 0, 1) * 255).astype(np.uint8)


def lessons(header: Header, clean: NDArray[Any], random: views.Random) -> NDArray[np.float32]:
    """As many stamped images, of which two are clouds."""
    images = stamped(np.concatenate([clean[2:], carriers(header, 2, random)]))
    return views.shifted(images, images.shape[1] // 48, random)
