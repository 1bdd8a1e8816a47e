"""Simulated ways for a page to leave paper or a screen. Each takes a grey page drawn at DPI."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from ownmark.datasets import edits
from ownmark.datasets.edits import Array
from ownmark.media.images import as_bytes

DPI = 300


def scan(page: Array, random: Generator, dpi: int = 200) -> Array:
    """Printed with spread and grainy toner, laid askew, and scanned to JPEG."""
    linear = cv2.getRotationMatrix2D((0, 0), random.uniform(-2, 2), 1)[:, :2]
    seen = 245 - 225 * _warped(_printed(page, random), np.c_[linear, [0, 0]], dpi)
    return _sensed(seen, random, blur=0.6, noise=4, quality=80)


def black_and_white(page: Array, random: Generator) -> Array:
    return np.where(scan(page, random, DPI) > 140, 255, 0).astype(np.uint8)


def photo(page: Array, random: Generator, dpi: int = 150) -> Array:
    """Printed, curled, unevenly lit, and seen from up to 25 degrees aside at 35 cm."""
    ink = _printed(page, random)
    y, x = np.mgrid[: ink.shape[0], : ink.shape[1]].astype(np.float32)
    phases = random.uniform(0, 2 * np.pi, 2).tolist()
    curl = [0.012 * DPI * np.sin(v / (0.9 * DPI) + p) for v, p in zip((y, x), phases, strict=True)]
    ink = cv2.remap(ink, x + curl[0], y + curl[1], cv2.INTER_LINEAR)
    turn = cv2.Rodrigues(np.radians(random.uniform(-1, 1, 3) * (18, 18, 8)))[0]
    ink = _warped(ink, np.r_[np.c_[turn[:2, :2], [0, 0]], [[*turn[2, :2] / (14 * DPI), 1]]], dpi)
    shades = random.uniform(0.55, 1, (2 + np.array(ink.shape) // (3 * dpi))).astype(np.float32)
    light = cv2.resize(shades, ink.shape[::-1], interpolation=cv2.INTER_CUBIC)
    return _sensed(light * (235 - 205 * ink), random, blur=0.8, noise=4, quality=80)


def screenshot(page: Array, _: Generator, dpi: int = 96, quality: int = 75) -> Array:
    size = [round(side * dpi / DPI) for side in page.shape[::-1]]
    return edits.jpeg(cv2.resize(page, size, interpolation=cv2.INTER_AREA), quality)


def dark_mode(page: Array) -> Array:
    return as_bytes(222 - page * np.float32(190 / 255))


def around(page: Array, places: Array, count: int) -> Array:
    """The strip that holds `count` of the glyphs at these places, where they are densest."""
    heights = np.sort(places[:, 1])
    count = min(count, len(heights))
    first = (heights[count - 1 :] - heights[: len(heights) - count + 1]).argmin()
    top, bottom = heights[first] - DPI / 6, heights[first + count - 1] + DPI / 18
    return page[max(int(top), 0) : int(bottom)]


def _printed(page: Array, random: Generator) -> Array:
    ink = cv2.GaussianBlur(1 - page / np.float32(255), (0, 0), 0.7)
    grain = 1 + 0.08 * random.standard_normal(ink.shape, np.float32)
    return np.asarray((ink * random.uniform(1.15, 1.45) * grain).clip(0, 1))


def _warped(ink: Array, matrix: Array, dpi: int) -> Array:
    """About its centre, onto a frame that holds all of it, at this resolution."""
    half = np.array(ink.shape[::-1]) / 2
    matrix = np.r_[matrix, [[0, 0, 1]]][:3] @ np.array(
        [[1, 0, -half[0]], [0, 1, -half[1]], [0, 0, 1]]
    )
    corners = cv2.perspectiveTransform(
        (np.array([[(0, 0), (0, 2), (2, 0), (2, 2)]]) * half), matrix
    )[0]
    low, size = corners.min(0), np.ptp(corners, axis=0)
    matrix = np.array([[1, 0, -low[0]], [0, 1, -low[1]], [0, 0, 1]]) @ matrix
    warped = cv2.warpPerspective(ink, matrix, np.ceil(size).astype(int).tolist())
    return cv2.resize(warped, None, fx=dpi / DPI, fy=dpi / DPI, interpolation=cv2.INTER_AREA)


def _sensed(light: Array, random: Generator, blur: float, noise: float, quality: int) -> Array:
    seed = int(random.integers(2**31))
    return edits.jpeg(edits.noise(edits.blur(light, blur), noise, seed), quality)


Capture = Callable[[Array, Generator], Array]

STANDARD: dict[str, Capture] = {
    "screenshot, 144 dpi": lambda page, random: screenshot(page, random, 144),
    "screenshot, 96 dpi": screenshot,
    "screenshot, 72 dpi": lambda page, random: screenshot(page, random, 72),
    "screenshot, 96 dpi, JPEG 40": lambda page, random: screenshot(page, random, quality=40),
    "dark mode": lambda page, random: screenshot(dark_mode(page), random),
    "scan": scan,
    "scan, upside down": lambda page, random: scan(page, random)[::-1, ::-1],
    "scan, black and white": black_and_white,
    "photo": photo,
    "photo, 100 dpi": lambda page, random: photo(page, random, 100),
    "photo, shared": lambda page, random: edits.shared(photo(page, random, 250), 1600),
}
