"""Mark a photo."""

from math import log10, sqrt
from pathlib import Path

import cv2
import numpy as np
from scipy import fft

from ownmark.errors import OutputError, cause
from ownmark.media import photos
from ownmark.media.brightness import Plane, reduced, whole
from ownmark.media.photos.photo import Array, Photo
from ownmark.schemes.marks import Mark
from ownmark.schemes.ring import embedding
from ownmark.schemes.ring.likeness import Thumbnail
from ownmark.schemes.ring.views import View

_SAMPLED_BLOCKS = 2000
_STEPS_A_LEVEL = 8
_JPEG_NOISE = 5.6  # the mean square of 40.6 dB


class PhotoMarker:
    """Studies a photo once, and marks any number of copies."""

    def __init__(self, photo: Photo) -> None:
        self._photo, self.size = photo, photo.grey.size
        self.step = embedding.step_for(self.size)
        self._working = photo.grey.brightness(whole(photo.grey), reduced(self.size, self.step))
        budget = embedding.PHOTO if self.step == 1 else embedding.LARGE_PHOTO
        self._strength = embedding.Strength.fit([self._working], budget).over(self._working)

    def thumbnail(self) -> Thumbnail:
        return Thumbnail.of(self._working)

    def marked(self, mark: Mark, boost: float = 1) -> Array:
        boost *= mark.loudness
        strength = np.hypot(self._strength, np.float32(mark.floor / self.step)) * np.float32(boost)
        steps = self._photo.quantisation
        if steps is not None:
            # A JPEG changes by whole steps or not at all, so calm places need a floor.
            wanted = np.mean(np.square(strength))
            floor = steps[:4, :4].mean() / _STEPS_A_LEVEL / self.step
            strength = np.hypot(strength, np.float32(floor))
        change = self._photo.as_stored(mark.change(self._working, strength, 0, 0))
        if steps is not None:
            share = np.sqrt(wanted / np.mean(np.square(strength)))
            change *= _past_quantisation(change, steps, float(share), _JPEG_NOISE * boost**2)
        return self._photo.brightened(change)

    def write(self, mark: Mark, boost: float, path: Path) -> tuple[dict[str, float], View]:
        """Save a copy. Return its quality, and a view of it, both from the file."""
        assert self._photo.encode
        try:
            content = self._photo.encode(self.marked(mark, boost))
        except Exception as error:  # each encoder has errors of its own
            raise OutputError(f"The copy cannot be encoded: {cause(error)}") from error
        path.write_bytes(content)
        saved = photos.for_reading(content, "The saved copy")
        view = View.of(saved.grey, whole(saved.grey), self.step)
        return {"psnr": _psnr(self._photo, saved)}, view


def _past_quantisation(change: Plane, steps: Array, share: float, most: float) -> float:
    """What to multiply a change by, so that a JPEG keeps this share, within a mean square.

    The source's coefficients sit in the middle of their steps. Saving with the same tables would
    round any smaller change away entirely.
    """
    rows, columns = (side // 8 for side in change.shape)
    blocks = change[: 8 * rows, : 8 * columns].reshape(rows, 8, columns, 8)
    chosen = np.linspace(0, rows * columns - 1, _SAMPLED_BLOCKS).astype(int)
    coefficients = fft.dctn(
        blocks[chosen // columns, :, chosen % columns], axes=(1, 2), norm="ortho"
    )
    wanted, steps = share * np.square(coefficients).sum(), steps.astype(np.float32)
    low, high = 0.5, 32.0
    for _ in range(8):
        middle = sqrt(low * high)
        kept = np.rint(coefficients * (middle / steps)) * steps
        faint = (kept * coefficients).sum() < wanted and np.square(kept).mean() < most
        low, high = (middle, high) if faint else (low, middle)
    return low


def _psnr(source: Photo, saved: Photo) -> float:
    if source.pixels.shape == saved.pixels.shape:
        pair, span = (source.pixels, saved.pixels), source.span
        count = source.pixels[..., : source.colours].size
    else:
        pair, span, count = (source.grey.values, saved.grey.values), 255, saved.grey.values.size
        pair = pair[0].astype(np.float32), pair[1].astype(np.float32)
    return 10 * log10(span**2 * count / max(cv2.norm(*pair, cv2.NORM_L2SQR), 1))
