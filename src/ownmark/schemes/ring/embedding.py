"""How large the pattern is drawn on a picture, and how strongly in each place."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log10, sqrt

import cv2
import numpy as np

from ownmark.media.brightness import Plane, Size

STEPS = (1, 2, 3, 4, 6, 8, 12, 16)

_WORKING_SIDE, _NARROWEST = 640, 256  # of a photo, in the pattern's pixels
_CALM, _BUSIEST = 14, 500  # variances, between which strength follows activity
_GRAIN = 3.5  # the variance of texture that starts to hide more than a flat place does
_MOST = 4.5  # grey levels, as the deviation of the change in any one place
_ROUNDING = 1 / 12


@dataclass(frozen=True)
class Budget:
    """A picture gets what it needs to be read after rough handling, within these limits."""

    lowest_psnr: float
    highest_psnr: float
    wanted: float  # signal to noise, over the picture or any 512 by 512 of it
    masking: float  # the power of local variance that strength grows by
    on_flat: float  # the most, in grey levels, where there is no texture at all


PHOTO = Budget(40.6, 45.5, wanted=96, masking=0.25, on_flat=0.5)
LARGE_PHOTO = Budget(43, 48, wanted=64, masking=0.25, on_flat=0.34)
# A scene's mark is faint everywhere, so it leans to calm places, where it reads best.
SCENE = Budget(47.25, 49, wanted=110, masking=-0.1, on_flat=1.5)


def step_for(size: Size) -> int:
    """A photo's pixels to one of the pattern's, so that the pattern outlives shrinking."""
    most = min(sqrt(size[0] * size[1]) / _WORKING_SIDE, min(size) / _NARROWEST)
    return max(step for step in STEPS if step <= max(most, 1))


@dataclass(frozen=True)
class Strength:
    budget: Budget
    gain: float

    @classmethod
    def fit(cls, samples: Sequence[Plane], budget: Budget) -> "Strength":
        """To a picture, or to parts of it. They are NaN where there is no data."""
        activity = np.concatenate(
            [_activity(np.nan_to_num(each))[np.isfinite(each[::2, ::2])] for each in samples]
        )
        area = min(4 * len(activity), 512**2)
        activity = activity[:: len(activity) // 20_000 | 1]
        # Part of the picture's own texture lies in the pattern's band, and edits add noise to it.
        noise = 0.5 * activity + 25
        low, high = 0.05, _MOST / max(_CALM**budget.masking, _BUSIEST**budget.masking)
        shape, most = _profile(activity, budget)
        for _ in range(12):
            middle = sqrt(low * high)
            power = np.square(np.minimum(middle * shape, most))
            psnr = 10 * log10(255**2 / (power.mean() + _ROUNDING))
            faint = psnr > budget.highest_psnr or area * np.mean(power / noise) < budget.wanted**2
            low, high = (middle, high) if faint and psnr > budget.lowest_psnr else (low, middle)
        return cls(budget, low)

    def over(self, brightness: Plane) -> Plane:
        """What to multiply the pattern by, in each place."""
        height, width = brightness.shape
        shape, most = _profile(_activity(brightness), self.budget)
        coarse = np.minimum(self.gain * shape, most)
        return np.asarray(cv2.resize(coarse, None, fx=2, fy=2), np.float32)[:height, :width]


def _profile(activity: Plane, budget: Budget) -> tuple[Plane, Plane]:
    """The amplitude at a gain of 1, and the most that it may be at any."""
    shape = np.exp(np.log(np.minimum(activity, _BUSIEST) + _CALM) * budget.masking)
    return shape, np.asarray(budget.on_flat * np.sqrt(1 + activity / _GRAIN), np.float32)


def _activity(brightness: Plane) -> Plane:
    """Local variance at half size. The least nearby, so that no edge lends its own to a sky."""
    sparse = np.ascontiguousarray(brightness[::2, ::2])
    mean = cv2.blur(sparse, (3, 3))
    variance = cv2.blur(sparse * sparse, (3, 3)) - mean * mean
    return np.asarray(np.clip(cv2.erode(variance, np.ones((3, 3))), 0, None, dtype=np.float32))
