"""Mark a scene, at its own resolution so that any chip of it reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, inf, log10
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ownmark.errors import DataError, RefusedError, UsageError
from ownmark.media.brightness import Plane, Window
from ownmark.media.scenes.reading import Array, Band, Scene, open_scene
from ownmark.media.scenes.writing import rewrite
from ownmark.schemes.marks import Mark
from ownmark.schemes.ring import embedding
from ownmark.schemes.ring.likeness import Thumbnail, shrink_for
from ownmark.schemes.ring.template import TILE
from ownmark.schemes.ring.views import View

MAX_MEAN_CHANGE = 1e-3

_CHUNK_PIXELS = 1 << 17  # so that the arithmetic stays in the processor's cache
_READ_BACK_SIDE = 1024
_MOST_SPARE_DB = 8


@dataclass
class _Tally:
    """What was done to one band's valid values."""

    count: int = 0
    total: float = 0  # of their sizes, before
    moved: float = 0
    squares: float = 0
    largest: float = 0


class SceneMarker:
    step = 1

    def __init__(self, scene: Scene, bands: Sequence[int] | None, max_change: float | None) -> None:
        self._scene, self.size = scene, scene.size
        self._bands = _markable(scene, bands)
        whole_numbers = scene.dtype.kind != "f"
        if max_change is not None and not (max_change >= 1 if whole_numbers else max_change > 0):
            raise UsageError(
                f"--max-change {max_change:g} allows no change to {scene.dtype} values."
            )
        self._max_change = inf if max_change is None else max_change
        samples = [self._sample(patch) for patch in scene.patches]
        # A few bright values widen the range that PSNR is measured against. Use some of that.
        spare = min(20 * log10(band.extent / band.span) for band in self._bands)
        lowest = embedding.SCENE.lowest_psnr - min(spare, _MOST_SPARE_DB)
        self._strength = embedding.Strength.fit(
            samples, replace(embedding.SCENE, lowest_psnr=lowest)
        )
        self._shrink = shrink_for(self.size)
        shape = [ceil(side / self._shrink) for side in self.size[::-1]]
        self._sums, self._counts = np.zeros(shape, np.float32), np.zeros(shape, np.float32)

    def thumbnail(self) -> Thumbnail:
        """Gathered while a copy is written, to save a pass over the scene."""
        return Thumbnail.shown(self._sums / self._counts.clip(1), self._shrink)

    def write(self, mark: Mark, boost: float, path: Path) -> tuple[dict[str, float], View]:
        """Save a copy. Return its quality, and a view of the file where it has most data."""
        tallies = [_Tally() for _ in self._bands]
        filled: dict[tuple[int, int], int] = {}

        def edit(window: Window, values: Array, mask: NDArray[np.bool_] | None) -> None:
            width = max(TILE, _CHUNK_PIXELS // window.height // TILE * TILE)
            for start in range(0, window.width, width):
                part, left = values[..., start : start + width], window.left + start
                brightness = self._scene.mix(part, self._bands)
                self._glimpse(brightness, left, window.top)
                strength = self._strength.over(brightness) * np.float32(boost * mark.loudness)
                change = mark.change(brightness, strength, left, window.top)
                if mask is not None:
                    change *= mask[:, start : start + width]
                before = tallies[0].count
                for band, tally in zip(self._bands, tallies, strict=True):
                    self._add(part[band.number - 1], change, band, tally)
                cell = left // _READ_BACK_SIDE, window.top // _READ_BACK_SIDE
                filled[cell] = filled.get(cell, 0) + tallies[0].count - before

        rewrite(self._scene, path, edit)
        left, top = (_READ_BACK_SIDE * each for each in max(filled, key=filled.__getitem__))
        with open_scene(path, "The saved copy", "TIFF", trusted=False) as saved:
            view = View.of(saved, saved.within(left, top, _READ_BACK_SIDE, _READ_BACK_SIDE), 1)
        return self._quality(tallies), view

    def _sample(self, patch: Array) -> Plane:
        valid = self._scene.valid(patch[[band.number - 1 for band in self._bands]]).any(0)
        return np.where(valid, self._scene.mix(patch, self._bands), np.float32(np.nan))

    def _glimpse(self, brightness: Plane, left: int, top: int) -> None:
        """Add to the thumbnail. A window may begin and end inside its cells."""
        shrink = self._shrink
        edges = [
            np.unique(np.arange(-(start % shrink), side + shrink, shrink).clip(0, side))
            for start, side in zip((top, left), brightness.shape, strict=True)
        ]
        sums = np.diff(np.diff(cv2.integral(brightness)[np.ix_(*edges)], axis=0), axis=1)
        cells = Window(left // shrink, top // shrink, *sums.shape[::-1]).slices
        self._sums[cells] += sums
        self._counts[cells] += np.outer(*map(np.diff, edges))

    def _add(self, values: Array, change: Plane, band: Band, tally: _Tally) -> None:
        """No value moves further than it could move either way, so the mean has no bias."""
        dtype, blank = values.dtype, self._scene.blank
        floating = dtype.kind == "f"
        wide: Any = dtype if floating else {1: np.int16, 2: np.int32}.get(dtype.itemsize, float)
        lowest, highest = self._limits(band)
        before, valid = values.astype(wide), self._scene.valid(values)
        if floating:
            before[~valid] = lowest
        room = np.minimum(before - lowest, highest - before)
        most = (
            self._max_change * (1 - 1e-3) if floating else min(self._max_change, highest - lowest)
        )
        room = room.clip(0, most if floating else int(most))
        scaled = change * np.float32(band.span / 255)
        moved = (scaled if floating else np.rint(scaled, out=scaled)).astype(wide)
        moved = np.minimum(np.maximum(moved, -room), room)
        if floating or lowest <= blank <= highest:
            moved *= valid & (before + moved != blank)
        np.add(values, moved, out=values, casting="unsafe")

        tally.count += int(np.count_nonzero(valid))
        tally.total += cv2.norm(before, cv2.NORM_L1, valid.view(np.uint8))
        tally.moved += cv2.sumElems(moved)[0]
        tally.squares += cv2.norm(moved, cv2.NORM_L2SQR)
        tally.largest = max(tally.largest, cv2.norm(moved, cv2.NORM_INF))

    def _limits(self, band: Band) -> tuple[Any, Any]:
        """The values that data may take. They exclude a no-data value at either end."""
        dtype, blank = self._scene.dtype, self._scene.blank
        if dtype.kind == "f":
            return -1e30 if band.signed else 0.0, 1e30
        lowest = np.iinfo(dtype).min if band.signed else 0
        highest = 2**band.bits - 1 if band.bits else np.iinfo(dtype).max
        return lowest + (blank == lowest), highest - (blank == highest)

    def _quality(self, tallies: list[_Tally]) -> dict[str, float]:
        pairs = list(zip(self._bands, tallies, strict=True))
        noise = np.mean([tally.squares / tally.count / band.extent**2 for band, tally in pairs])
        quality = {"psnr": -10 * log10(max(float(noise), 1e-20))}
        for band, tally in pairs:
            drift = tally.moved / tally.total
            if abs(drift) >= MAX_MEAN_CHANGE:
                raise RefusedError(
                    f"band {band.number}'s mean would move by {drift:.2%}, and the limit is "
                    f"{MAX_MEAN_CHANGE:.1%}. Spare it with --bands, or lower --max-change."
                )
            quality[f"band_{band.number}_mean_change"] = drift
            quality[f"band_{band.number}_max_change"] = tally.largest
        return quality


def _markable(scene: Scene, numbers: Sequence[int] | None) -> list[Band]:
    known = {band.number: band for band in scene.bands}
    if strangers := sorted(set(numbers or ()) - known.keys()):
        raise UsageError(f"{scene.name} has no band {strangers[0]} to mark. It has {list(known)}.")
    # A constant band holds nothing to corrupt and nothing to hide a mark in.
    bands = [
        known[number] for number in sorted(set(numbers or known)) if known[number].distinct > 1
    ]
    if not bands:
        raise DataError(f"{scene.name} cannot be marked: it is empty, or all one value.")
    if classes := [band.number for band in bands if band.classes]:
        rest = ",".join(str(band.number) for band in bands if not band.classes)
        raise DataError(
            f"{scene.name} cannot be marked: band {classes[0]} holds classes (a colour table, or "
            "a few distinct values), which marking would corrupt."
            + (f" Spare it with --bands {rest}." if rest else "")
        )
    return bands
