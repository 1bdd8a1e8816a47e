"""Measure which twin each placed glyph is, by drawing the page and fitting it to the picture.

With its neighbours subtracted, a glyph is fitted as its mean shape times a gain, moved a little,
with spread ink and more or less blur, plus d times half the difference of its twins. d is -1 or 1
in a copy, and 0 in the source. No recipient's bits take part.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ownmark.media.brightness import Plane
from ownmark.media.pdf import specimen
from ownmark.schemes.font import cutting, record
from ownmark.schemes.font.record import Layout
from ownmark.schemes.font.views import at_most, rescaling

Array = NDArray[Any]

_WORKING_EM = 24
_ROUNDS, _BLUR_ROUNDS = 5, 3
_GAIN, _TWIN, _SPREAD, _BLUR, _X, _Y = range(6)
_LOCAL = 6
_DEVIATIONS = np.array([0.3, 1, 0.004, 3e-4, 0.03, 0.03])  # of each, in em where it has a unit
_FIRST_DEVIATIONS = _DEVIATIONS * (1, 1, 5, 5, 1, 1)  # while the blur is being found
_USUAL_BLUR = 0.15
_NEIGHBOURS, _FLATNESS = 48, 12
_SHARED_DEVIATION = 0.03  # of the stretch and shear that all glyphs share
_MARGIN = 14  # of a shape in the atlas, in its pixels
_ATLAS_WIDTH = 2048


@dataclass(frozen=True)
class Measured:
    rows: NDArray[np.intp]  # the glyphs that are in the picture, and look as they should
    twin: Array  # d
    variance: Array  # of d, were the noise white


class _Atlas:
    """Each shape at each size, blurred as the picture is, with what the fit needs of it."""

    def __init__(self, layout: Layout, shapes: Array, ems: Array) -> None:
        steps = np.rint(8 * np.log2(ems / np.median(ems))).astype(int) // 2 * 2
        kinds, self.kind = np.unique(np.c_[steps, shapes], axis=0, return_inverse=True)
        sizes = layout.windows[kinds[:, 1], 2:] + 2 * _MARGIN
        self.corners = np.zeros_like(sizes)
        self._bands: list[tuple[slice, float]] = []
        bottom = 0
        for step in np.unique(steps):
            x, y, top = 0, bottom, bottom
            for at in np.flatnonzero(kinds[:, 0] == step):
                if x + sizes[at, 0] > _ATLAS_WIDTH:
                    x, y = 0, bottom
                self.corners[at] = x, y
                x, bottom = x + sizes[at, 0], max(bottom, y + sizes[at, 1])
            self._bands.append((slice(top, bottom), float(np.median(ems[steps == step]))))
        self.sizes = sizes
        pair = np.zeros((2, bottom, (self.corners + sizes)[:, 0].max()), np.float32)
        for (x, y), shape in zip(self.corners + _MARGIN, kinds[:, 1], strict=True):
            twins = layout.twins(shape)
            pair[:, y : y + twins.shape[1], x : x + twins.shape[2]] = twins
        mean = (pair[0] + pair[1]) / 510
        edges = np.sqrt(np.square(_slopes(mean)).sum(0))  # OpenCV's last digit varies by run
        self._sharp = cv2.merge([mean, (pair[1] - pair[0]) / 510, edges])
        self.origins = (
            self.corners + _MARGIN - layout.windows[kinds[:, 1], :2] + specimen.ORIGIN - 0.5
        )

    def blurred(self, blur: float) -> tuple[Array, Array]:
        """The six planes, in two images. `blur` is a variance in the picture's pixels."""
        soft = np.empty_like(self._sharp)
        for band, em in self._bands:
            pixel = specimen.EM / em
            places = np.arange(-_MARGIN, _MARGIN + 1)
            box = (pixel / 2 + 0.5 - np.abs(places)).clip(0, 1)
            bell = np.exp(-0.5 * places**2 / (blur * pixel**2 + 1e-3))
            kernel = np.convolve(box, bell, "same")
            kernel = kernel[kernel > 2e-3 * kernel.max()]
            soft[band] = cv2.sepFilter2D(self._sharp[band], -1, *[kernel / kernel.sum()] * 2)
        mean = np.ascontiguousarray(soft[..., 0])
        x, y = _slopes(mean)
        curvature = cv2.Laplacian(mean, -1, scale=specimen.EM**2 / 2)
        return soft, cv2.merge([curvature, -x, y])


def _slopes(plane: Array) -> tuple[Array, Array]:
    """Per em."""
    x, y = (cv2.Sobel(plane, -1, d, 1 - d, ksize=1, scale=specimen.EM / 2) for d in (1, 0))
    return x, y


class _Patches:
    """The pixels around some glyphs of like size."""

    def __init__(self, rows: Array, corners: Array, size: Array, shape: tuple[int, ...]) -> None:
        y, x = np.mgrid[: size[1], : size[0]].reshape(2, -1)
        x, y = corners[:, :1] + x, corners[:, 1:] + y
        self.rows, self.x, self.y = rows, x.astype(np.float32), y.astype(np.float32)
        self.inside = (x >= 0) & (x < shape[1]) & (y >= 0) & (y < shape[0])
        self.pixels = np.where(self.inside, y * shape[1] + x, 0)

    def planes(
        self, atlas: _Atlas, images: tuple[Array, Array], matrices: Array, middles: Array
    ) -> Array:
        """(glyphs, 10, pixels): the six of each glyph, and then the four that all share."""
        own, kind = matrices[self.rows], atlas.kind[self.rows]
        back = np.linalg.inv(own[:, :2]).astype(np.float32)[..., None]
        x, y = (
            p - own[:, 2, axis, None].astype(np.float32) for axis, p in enumerate((self.x, self.y))
        )
        u, v = x * back[:, 0, 0] + y * back[:, 1, 0], x * back[:, 0, 1] + y * back[:, 1, 1]
        origin, low = (each[kind].astype(np.float32) for each in (atlas.origins, atlas.corners))
        high = low + atlas.sizes[kind].astype(np.float32) - 1
        at_x = (origin[:, :1] + specimen.EM * u).clip(low[:, :1], high[:, :1])
        at_y = (origin[:, 1:] - specimen.EM * v).clip(low[:, 1:], high[:, 1:])
        at_x[~self.inside] = -9
        planes = np.empty((len(u), _LOCAL + 4, u.shape[1]), np.float32)
        for first, image in zip((0, 3), images, strict=True):
            planes[:, first : first + 3] = cutting.sampled(image, at_x, at_y).swapaxes(1, 2)
        middle = middles[self.rows].astype(np.float32)
        planes[:, 6:8] = planes[:, _X : _Y + 1] * (u - middle[:, :1])[:, None]
        planes[:, 8:] = planes[:, _X : _Y + 1] * (v - middle[:, 1:])[:, None]
        return planes


def measure(brightness: Plane, layout: Layout, shapes: Array, matrices: Array) -> Measured:
    """`matrices` take each glyph's em to the picture's pixels."""
    small, scale = at_most(brightness, float(np.median(record.ems_of(matrices))), _WORKING_EM)
    matrices = matrices * scale
    matrices[:, 2] += rescaling(scale)[:, 2]
    boxes, ems = record.boxes_of(layout.windows[shapes]), record.ems_of(matrices)
    middles = boxes.mean(1)
    centres = record.on_page(middles, matrices)
    reach = np.einsum("ni,nij->nj", np.abs(boxes[:, 1] - middles), np.abs(matrices[:, :2]))
    seen = ((centres + reach > 0) & (centres - reach < small.shape[::-1])).all(1)
    rows = np.flatnonzero(seen & (ems > 4) & (ems < 4 * _WORKING_EM))
    if not len(rows):
        return Measured(rows, np.zeros(0), np.zeros(0))
    em = float(np.median(ems[rows]))
    left, top = low = np.maximum((centres - reach)[rows].min(0) - 2 * em, 0).astype(int)
    right, bottom = ((centres + reach)[rows].max(0) + 2 * em).astype(int)
    ink = cutting.darkness(small[top:bottom, left:right], em)
    matrices[:, 2] -= low
    # Glyphs that were cut away or painted out would drag down what is usual for the others.
    inked = cutting.cells(ink, (centres - low)[rows], 2 * reach[rows].max(1), 8).std((1, 2))
    rows = rows[inked >= 0.25 * np.percentile(inked, 80)]
    shapes, matrices, middles, centres, reach, ems = (
        each[rows] for each in (shapes, matrices, middles, centres, reach, ems)
    )

    sizes = np.ceil((2 * reach + 1.5 + 0.14 * em) / 4).astype(int) * 4
    corners = np.rint(centres - low - (sizes - 1) / 2).astype(int)
    kinds, kind = np.unique(sizes, axis=0, return_inverse=True)
    groups = [
        _Patches(own, corners[own], size, ink.shape)
        for number, size in enumerate(kinds)
        for own in [np.flatnonzero(kind == number)]
    ]
    twin, variance, sound = _fit(ink, _Atlas(layout, shapes, ems), groups, matrices, middles, em)
    return Measured(rows[sound], twin[sound], variance[sound])


def _fit(
    ink: Plane, atlas: _Atlas, groups: list[_Patches], matrices: Array, middles: Array, em: float
) -> tuple[Array, Array, Array]:
    """Each glyph's d, its variance, and whether the glyph fits at all. `matrices` are refined."""
    blur, placed = _USUAL_BLUR, record.on_page(middles, matrices)
    images = atlas.blurred(blur)
    values = np.zeros((len(matrices), _LOCAL))  # all but the gain are times the gain
    values[:, _GAIN] = gain = max(float(np.percentile(ink, 99.5)), 1e-3)
    for done in range(_ROUNDS):
        planes = [each.planes(atlas, images, matrices, middles) for each in groups]
        rest = ink - _drawing(groups, planes, values, ink.shape)
        paper = cv2.blur(np.minimum(rest, 0.15 * gain), (int(1.5 * em) | 1,) * 2) if done else 0
        rest -= paper
        if done == 1:
            alike = np.broadcast_to(np.percentile(values, 60, 0), values.shape)
            spoilt = _spoilt(ink - paper, _drawing(groups, planes, alike, ink.shape), gain, em)
            for group, own in zip(groups, planes, strict=True):
                group.inside &= ~spoilt.ravel()[group.pixels]
                own *= group.inside[:, None]
        normal, pull, noise = _equations(groups, planes, rest.ravel(), gain)

        # Gain, spread and blur are drawn towards those of the other glyphs, and the rest to 0.
        usual = np.median(values, 0) * np.isin(range(_LOCAL), (_GAIN, _SPREAD, _BLUR))
        prior = ((_FIRST_DEVIATIONS if done < 2 else _DEVIATIONS) * gain) ** -2
        pull[:, :_LOCAL] += prior * (usual - values)
        step, stretch, doubt = _solved(normal, pull, prior, (_SHARED_DEVIATION * gain) ** -2)
        values += step
        gain = max(float(np.median(values[:, _GAIN])), 1e-3)
        gains = np.maximum(values[:, _GAIN], 0.3 * gain)

        moves = (values[:, _X:] / gains[:, None]).clip(-0.08, 0.08)
        centres = record.on_page(middles + moves, matrices)
        matrices[:, :2] += (stretch / gain).clip(-0.05, 0.05) @ matrices[:, :2]
        if done == 1:
            matrices[:, :2] += matrices[:, :2] @ _curl(placed / em, (centres - placed) / em)
        matrices[:, 2] += centres - record.on_page(middles, matrices)
        values[:, _X:] = 0
        more = np.clip(np.median(values[:, _BLUR] / gains) * em**2, -blur, (0.12 * em) ** 2 - blur)
        if done < _BLUR_ROUNDS and abs(more) > 0.03 + 0.1 * blur:
            values[:, _BLUR] -= values[:, _GAIN] * more / em**2
            images = atlas.blurred(blur := blur + float(more))

    # Take the prior on d back out, to leave what the picture alone says.
    precision = np.maximum(1 / doubt - prior[_TWIN], 1e-6)
    sound = (values[:, _GAIN] > 0.3 * gain) & (noise < (0.25 * gains) ** 2)
    return values[:, _TWIN] / doubt / precision / gains, 1 / (precision * gains**2), sound


def _spoilt(ink: Array, expected: Array, gain: float, em: float) -> NDArray[np.bool_]:
    """Where ink is missing or foreign: a torn edge, a finger, a rule or a pen."""
    found, wanted = (cv2.GaussianBlur(each, (0, 0), 0.05 * em) for each in (ink, expected))
    odd = np.abs(found - wanted) > 0.45 * np.maximum(found, wanted) + 0.08 * gain
    return cv2.dilate(odd.view(np.uint8), np.ones((int(0.16 * em) | 1,) * 2)).view(np.bool_)


def _equations(
    groups: list[_Patches], planes: list[Array], rest: Array, gain: float
) -> tuple[Array, Array, Array]:
    """Each glyph's normal equations, weighted by the noise along its own edges; and that noise."""
    count, size = sum(len(each.rows) for each in groups), planes[0].shape[1]
    normal, pull, noise = np.zeros((count, size, size)), np.zeros((count, size)), np.zeros(count)
    for group, own in zip(groups, planes, strict=True):
        near, edges = rest[group.pixels], own[:, _SPREAD]
        normal[group.rows] = own @ own.swapaxes(1, 2)
        pull[group.rows] = (own @ near[..., None])[..., 0]
        noise[group.rows] = np.einsum("gp,gp,gp->g", edges, near, near) / (edges.sum(1) + 1e-9)
    noise = 0.7 * noise + 0.3 * np.median(noise) + (0.004 * gain) ** 2
    return normal / noise[:, None, None], pull / noise[:, None], noise


def _solved(normal: Array, pull: Array, prior: Array, shared: float) -> tuple[Array, Array, Array]:
    """Each glyph's step, the stretch of all, and the variance of each d: by a Schur complement."""
    local = np.linalg.inv(normal[:, :_LOCAL, :_LOCAL] + np.diag(prior))
    alone, link = local @ pull[:, :_LOCAL, None], local @ normal[:, :_LOCAL, _LOCAL:]
    across = normal[:, _LOCAL:, :_LOCAL]
    left = (normal[:, _LOCAL:, _LOCAL:] - across @ link).sum(0) + shared * np.eye(4)
    stretch = np.linalg.solve(left, (pull[:, _LOCAL:] - (across @ alone)[..., 0]).sum(0))
    return alone[..., 0] - link @ stretch, stretch.reshape(2, 2), local[:, _TWIN, _TWIN]


def _curl(places: Array, drift: Array) -> Array:
    """(glyphs, 2, 2): how the drift of its neighbours shears each, beyond what all share.

    Paper that bends by one percent leans a glyph as much as its twin does.
    """
    near = KDTree(places).query(places, range(1, min(_NEIGHBOURS, len(places)) + 1))[1]
    around, moved = (each[near] - each[near].mean(1, keepdims=True) for each in (places, drift))
    spread = around.swapaxes(1, 2) @ around + _FLATNESS * np.eye(2)
    slopes = np.linalg.solve(spread, around.swapaxes(1, 2) @ moved)
    return np.asarray(slopes - slopes.mean(0))


def _drawing(groups: list[_Patches], planes: list[Array], values: Array, shape: Any) -> Plane:
    amounts = values.astype(np.float32)[:, None, :_X]
    parts = [(amounts[g.rows] @ own[:, :_X]).ravel() for g, own in zip(groups, planes, strict=True)]
    pixels = np.concatenate([each.pixels.ravel() for each in groups])
    total = np.bincount(pixels, np.concatenate(parts), shape[0] * shape[1])
    return total.reshape(shape).astype(np.float32)
