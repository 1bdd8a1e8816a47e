"""Read with the original: align the suspect with it, and subtract it. The ring is not needed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from math import ceil, sqrt

import cv2
import numpy as np
from numpy.typing import NDArray

from ownmark import progress
from ownmark.media.brightness import Picture, Plane, Size, Window, reduced, whole
from ownmark.media.images import as_bytes
from ownmark.schemes.ring.alignment import Alignment
from ownmark.schemes.ring.chips import demodulate, residual
from ownmark.schemes.ring.reading import Reading
from ownmark.schemes.ring.template import TILE, Template
from ownmark.schemes.ring.views import View

ALIGNMENTS = 4

Homography = NDArray[np.float64]

_SIDE = 1280
_SUSPECT_SIDE = 2048
_MOST_WINDOWS = 150
_FEATURES, _LEAST_INLIERS = 5000, 8


@dataclass(frozen=True)
class Original:
    picture: Picture
    step: int
    copies: frozenset[str] | None = None  # its own. Subtracting it says nothing of any other

    @property
    def size(self) -> Size:
        """In the pattern's pixels."""
        return reduced(self.picture.size, self.step)

    def part(self, window: Window) -> Plane:
        if self.step == 1:
            return self.picture.brightness(window, (window.width, window.height))
        return self.picture.brightness(whole(self.picture), self.size)[window.slices]


def readings(suspect: Picture, original: Original, template: Template) -> Iterator[Reading]:
    placed = (_read(*each, original, template) for each in _placements(suspect, original))
    return islice((reading for reading in placed if reading), ALIGNMENTS)


def _placements(suspect: Picture, original: Original) -> Iterator[tuple[View, Homography]]:
    """Views of the suspect, each with a map from its pixels to the pattern's."""
    scales = np.divide(original.size, suspect.size)
    if abs(scales[0] / scales[1] - 1) < 0.01:  # the same frame, perhaps resized
        view = _middle(suspect, max(1 / scales[0], 1))
        yield view, _scaling(scales) @ _placing(view)

    views = [View.of(suspect, whole(suspect), max(max(suspect.size) / _SUSPECT_SIDE, 1))]
    views += [_middle(suspect, 1)] * (views[0].factor > 2)
    features = [
        (view, _features(view.brightness, mirrored)) for view in views for mirrored in (0, 1)
    ]
    for part in _parts(original):
        known = _features(part.brightness, 0)
        matches = [(*_homography(found, known), view) for view, found in features]
        inliers, homography, view = max(matches, key=lambda match: match[0])
        if inliers >= _LEAST_INLIERS:
            to_pattern = _scaling(np.divide(original.size, original.picture.size))
            placed = to_pattern @ _placing(part) @ homography @ np.linalg.inv(_placing(view))
            # Read the suspect again, as finely as the pattern needs.
            fine = _middle(suspect, max(1 / _stretch(placed, np.divide(suspect.size, 2)), 1))
            yield fine, placed @ _placing(fine)


def _parts(original: Original) -> Iterator[View]:
    """All of it, and then, for a chip of a large scene, a window at a time."""
    picture = original.picture
    factor = max(max(picture.size) / _SUSPECT_SIDE, original.step / 2, 1)
    yield View.of(picture, whole(picture), factor)
    if factor > 1.5 * original.step:
        starts = list(product(*(range(0, side - 256, _SIDE - 256) for side in picture.size)))
        for left, top in progress.track(starts[:_MOST_WINDOWS], "Searching the original"):
            size = min(_SIDE, picture.size[0] - left), min(_SIDE, picture.size[1] - top)
            yield View.of(picture, Window(left, top, *size), 1)


def _middle(picture: Picture, factor: float) -> View:
    width, height = (min(side, round(_SUSPECT_SIDE * factor)) for side in picture.size)
    left, top = (picture.size[0] - width) // 2, (picture.size[1] - height) // 2
    return View.of(picture, Window(left, top, width, height), factor)


def _scaling(scales: NDArray[np.float64]) -> Homography:
    """Resizing keeps a picture's corner in place, which lies half a pixel out."""
    return np.block([[np.diag(scales), (scales[:, None] - 1) / 2], [np.array([0, 0, 1])]])


def _placing(view: View) -> Homography:
    """From a view's pixels to its picture's."""
    placing = _scaling(np.divide(view.window[2:], view.brightness.shape[::-1]))
    placing[:2, 2] += view.window[:2]
    return placing


def _mapped(homography: Homography, points: object) -> NDArray[np.float64]:
    return np.asarray(cv2.perspectiveTransform(np.array([points], float), homography)[0], float)


def _stretch(homography: Homography, point: NDArray[np.float64]) -> float:
    origin, *ends = _mapped(homography, point + np.array([(0, 0), (1, 0), (0, 1)]))
    return float(np.clip(sqrt(abs(np.linalg.det(ends - origin))), 1 / 64, 64))


Features = tuple[NDArray[np.float32], NDArray[np.float32]]


def _features(brightness: Plane, mirrored: int) -> Features:
    levels = as_bytes(np.ascontiguousarray(brightness[:, ::-1] if mirrored else brightness))
    finder = cv2.SIFT.create(_FEATURES, contrastThreshold=0.01, enable_precise_upscale=True)
    found, descriptors = finder.detectAndCompute(levels, None)
    points = np.array([each.pt for each in found], np.float32).reshape(-1, 2)
    if mirrored:
        points[:, 0] = brightness.shape[1] - 1 - points[:, 0]
    return points, np.asarray(descriptors, np.float32)


def _homography(theirs: Features, ours: Features) -> tuple[int, Homography]:
    if min(len(theirs[0]), len(ours[0])) < _LEAST_INLIERS:
        return 0, np.eye(3)
    pairs = cv2.BFMatcher().knnMatch(theirs[1], ours[1], 2)
    good = {a.trainIdx: a.queryIdx for a, b in pairs if a.distance < 0.75 * b.distance}
    if len(good) < _LEAST_INLIERS:
        return 0, np.eye(3)
    points = theirs[0][list(good.values())], ours[0][list(good)]
    homography, inliers = cv2.findHomography(*points, cv2.RANSAC, 2)
    return (
        (0, np.eye(3))
        if homography is None
        else (int(inliers.sum()), np.asarray(homography, float))
    )


def _read(view: View, placed: Homography, original: Original, template: Template) -> Reading | None:
    height, width = view.brightness.shape
    corners = _mapped(placed, [(0, 0), (width, 0), (0, height), (width, height)])
    middle = corners.mean(0).clip(0, original.size)
    start = np.maximum(corners.min(0), middle - _SIDE / 2).clip(0) // TILE * TILE
    end = np.minimum(np.minimum(corners.max(0), middle + _SIDE / 2), original.size)
    if not (end - start > 32).all():
        return None
    window = Window(*map(int, start), *map(ceil, end - start))
    ours = original.part(window)
    into_window = np.array([[1, 0, -window.left], [0, 1, -window.top], [0, 0, 1]]) @ placed
    into_window = _refined(view.brightness, ours, into_window)

    size, cubic = (window.width, window.height), cv2.INTER_CUBIC
    theirs = cv2.warpPerspective(
        view.brightness, into_window, size, None, cubic, cv2.BORDER_REPLICATE
    )
    inside = cv2.warpPerspective(np.ones((height, width), np.uint8), into_window, size) > 0
    if inside.sum() < 32**2:
        return None
    rectified = np.asarray(theirs, np.float32)
    cleaned = residual(rectified - _as_seen(ours, rectified, inside)) * inside
    centre = np.array([width, height]) / 2
    origin, *ends = _mapped(into_window, centre + np.array([(0, 0), (1, 0), (0, 1)]))
    alignment = Alignment(centre, np.vstack([origin, ends - origin, np.zeros((3, 2))]))
    chips = demodulate(cleaned, template, (window.left, window.top))
    placing = partial(_mapped, into_window)
    return Reading(chips, view, alignment, rectified, placing, inside, informed=True)


def _refined(theirs: Plane, ours: Plane, homography: Homography) -> Homography:
    """To a small part of a pixel, by their correlation. Features alone place it to about one."""
    with suppress(cv2.error):  # too little in common to converge, which the pilot will show
        criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 1e-4
        start = (homography / homography[2, 2]).astype(np.float32)
        _, better = cv2.findTransformECC(theirs, ours, start, cv2.MOTION_HOMOGRAPHY, criteria)
        height, width = theirs.shape
        probes = [(x * width, y * height) for x, y in product((0.25, 0.75), repeat=2)]
        if (
            np.abs(_mapped(np.asarray(better, float), probes) - _mapped(homography, probes)).max()
            < 4
        ):
            return np.asarray(better, float)
    return homography


def _as_seen(ours: Plane, theirs: Plane, inside: NDArray[np.bool_]) -> Plane:
    """The original with the suspect's blur, tone and remaining shift, fitted by least squares."""
    tone = ours / 255
    blurred = [cv2.GaussianBlur(ours, (0, 0), deviation) for deviation in (0.7, 1.5, 3)]
    slopes = [cv2.Sobel(ours, -1, *order, ksize=1) for order in ((1, 0), (0, 1), (2, 0), (0, 2))]
    basis = np.stack([ours, ours * tone, ours * tone**2, *blurred, *slopes, theirs])
    detail = np.stack([(each - cv2.blur(each, (7, 7)))[inside][::3] for each in basis], 1)
    weights = np.ones(len(detail), np.float32)
    for _ in range(3):  # reweighted, so that captions and borders do not steer it
        weighted = (detail[:, :-1] * weights[:, None]).astype(float)
        fit = np.linalg.lstsq(weighted.T @ detail[:, :-1], weighted.T @ detail[:, -1], 1e-7)[0]
        weights = 1 / (np.square(detail[:, :-1] @ fit - detail[:, -1]) + 9)
    return np.asarray(np.tensordot(fit.astype(np.float32), basis[:-1], 1), np.float32)
