"""Open a raster, learn its bands from a sample, and read it as brightness."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.enums import ColorInterp
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from ownmark.errors import DataError, cause
from ownmark.media import threads
from ownmark.media.brightness import Picture, Plane, Size, Window, shrunk, usual_range

Array = NDArray[Any]

MAX_SAMPLES = 50_000_000_000  # pixels times bands
MAX_BLOCK_BYTES = 1 << 30
LARGE_PIXELS, LARGE_SAMPLES = 200_000_000, 600_000_000
MAX_SAMPLES_PER_BYTE = 200  # of a large scene
"""No imagery compresses so well. A few megabytes of one repeated tile could take hours to read."""

_DRIVERS = {"TIFF": "GTiff", "JPEG 2000": "JP2OpenJPEG"}
_SETTINGS = {"GDAL_CACHEMAX": 64 << 20, "PROJ_NETWORK": "OFF"}
_SEALED = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_PAM_ENABLED": "NO",
    "GDAL_GEOREF_SOURCES": "NONE",
    # Split into rows, one tall strip would be inflated anew from its start for each window.
    "GDAL_ENABLE_TIFF_SPLIT": "NO",
}
_SLAB_SAMPLES = 8_000_000
_USUAL_FILLS, _LEAST_FILL = (-9999, -32767, -32768), np.float64(1e30)  # that often have no tag
_PATCH = 256
_FEW_VALUES, _FEW_IN_PATCHES = 16, 64


@dataclass(frozen=True)
class Band:
    number: int  # from 1, as GDAL counts
    low: float
    span: float  # what a viewer would stretch
    extent: float  # from the lowest value to the highest
    signed: bool  # it has negative values
    distinct: int
    classes: bool
    bits: int | None = None  # where the file says that it uses fewer than its type has


@contextmanager
def open_scene(path: Path, name: str, form: str, *, trusted: bool) -> Iterator["Scene"]:
    """Untrusted, GDAL sees this one file: no sidecar, no overview, and no other driver."""
    settings = _SETTINGS | {"GDAL_NUM_THREADS": str(threads.allowed() or "ALL_CPUS")}
    settings |= {} if trusted else _SEALED
    options = {} if trusted else {"OVERVIEW_LEVEL": "NONE"}
    with _naming_damage(name), rasterio.Env(**settings), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        # An absolute Path of a file on disk, which GDAL cannot take for a URL.
        with rasterio.open(path.resolve(), driver=_DRIVERS[form], **options) as dataset:
            scene = Scene(dataset, name)
            _check_compression(scene, path.stat().st_size)
            yield scene


def _check_compression(scene: "Scene", file_bytes: int) -> None:
    pixels = scene.size[0] * scene.size[1]
    samples = pixels * scene.dataset.count
    large = pixels > LARGE_PIXELS or samples > LARGE_SAMPLES
    if large and samples > MAX_SAMPLES_PER_BYTE * file_bytes:
        raise DataError(
            f"{scene.name} unpacks to {samples:,} values, past the limit of "
            f"{MAX_SAMPLES_PER_BYTE} for each byte of a large scene. If it is mostly empty, crop "
            "it to its data."
        )


@contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except RasterioError as error:
        reason = cause(error.__cause__ or error)
        raise DataError(f"{name} is corrupt, or cannot be read: {reason}") from error


class Scene:
    def __init__(self, dataset: Any, name: str) -> None:
        self.dataset, self.name = dataset, name
        self.dtype = np.dtype(np.complex64 if "complex" in dataset.dtypes[0] else dataset.dtypes[0])
        block = np.prod(dataset.block_shapes[0], dtype=float) * dataset.count * self.dtype.itemsize
        if dataset.width * dataset.height * dataset.count > MAX_SAMPLES or block > MAX_BLOCK_BYTES:
            raise DataError(
                f"{name} is past the limit of {MAX_SAMPLES:,} values, "
                f"or of {MAX_BLOCK_BYTES >> 20} MiB in one block."
            )
        if self.dtype.kind == "c":
            raise DataError(f"{name} holds complex numbers. Use their amplitude.")
        if dataset.tags(ns="OVERVIEWS").keys() & {"OVERVIEW_FILE"}:
            raise DataError(f"{name} points to another file for its overviews, and is not read.")

    @cached_property
    def size(self) -> Size:
        return self.dataset.width, self.dataset.height

    @cached_property
    def blank(self) -> float:
        """The value that means no data. Without a tag, zero may be a collar."""
        return 0 if self.dataset.nodata is None else float(self.dataset.nodata)

    @cached_property
    def patches(self) -> list[Array]:
        """Every band of a few windows from all over, or of more where those hold no data."""
        for across in (4, 12):
            starts = [
                range(0, side, _PATCH)
                if side <= across * _PATCH
                else ((np.arange(across) + 0.5) * side / across // _PATCH * _PATCH).astype(int)
                for side in self.size
            ]
            side = _PATCH if self.dataset.count <= 16 else _PATCH // 4
            windows = (self.within(x, y, side, side) for y, x in product(*starts[::-1]))
            found = [patch for patch in map(self.read, windows) if self.valid(patch).any()]
            if len(found) >= min(4, len(starts[0]) * len(starts[1])):
                break
        return found

    @cached_property
    def bands(self) -> list[Band]:
        """All but alpha."""
        return [
            self._band(number)
            for number, meaning in enumerate(self.dataset.colorinterp, 1)
            if meaning is not ColorInterp.alpha
        ]

    def within(self, left: int, top: int, width: int, height: int) -> Window:
        return Window(left, top, min(width, self.size[0] - left), min(height, self.size[1] - top))

    def read(self, window: Window) -> Array:
        with _naming_damage(self.name):
            return np.asarray(self.dataset.read(window=rasterio.windows.Window(*window)))

    def valid(self, values: Array) -> NDArray[np.bool_]:
        known = values != self.blank
        if self.dtype.kind == "f":
            known &= np.abs(values) < _LEAST_FILL  # which NaN is not
        if self.dataset.nodata is None and self.dtype.kind != "u":
            known &= ~np.isin(values, _USUAL_FILLS)
        return np.asarray(known)

    def mix(self, values: Array, bands: Sequence[Band]) -> Plane:
        """The mean of these bands, each stretched to 255."""
        total = np.zeros(values.shape[1:], np.float32)
        for band in bands:
            plane = values[band.number - 1]
            if self.dtype != np.uint8:
                plane = np.where(self.valid(plane), plane, band.low) - np.float32(band.low)
                plane = (plane * np.float32(255 / band.span)).clip(-1e4, 1e4)
            total += plane
        total *= np.float32(1 / len(bands))
        return total

    @property
    def band_pictures(self) -> list[Picture]:
        return [_BandPicture(self, band, self.size) for band in self.bands]

    def brightness(self, window: Window, size: Size) -> Plane:
        return self.mean_of([b for b in self.bands if not b.classes] or self.bands, window, size)

    def mean_of(self, bands: Sequence[Band], window: Window, size: Size) -> Plane:
        shrink = window.height / size[1]
        rows = max(1, int(_SLAB_SAMPLES / (window.width * self.dataset.count * shrink)))
        slabs = []
        for start in range(0, size[1], rows):
            end = min(start + rows, size[1])
            top, bottom = round(start * shrink), round(end * shrink)
            values = self.read(Window(window.left, window.top + top, window.width, bottom - top))
            slabs.append(shrunk(self.mix(values, bands), (size[0], end - start)))
        return np.concatenate(slabs)

    def _band(self, number: int) -> Band:
        planes = [patch[number - 1] for patch in self.patches]
        if not any(self.valid(plane).any() for plane in planes):
            return Band(number, 0, 1, 1, signed=False, distinct=0, classes=True)
        values = np.concatenate([plane[self.valid(plane)] for plane in planes])
        repeats = sum(((p[1:] == p[:-1]) & self.valid(p[1:])).sum() for p in planes) / len(values)
        distinct = len(np.unique(values[:: len(values) // 50_000 | 1]))
        classes = distinct <= (_FEW_IN_PATCHES if repeats > 0.8 else _FEW_VALUES)
        classes |= self.dataset.colorinterp[number - 1] is ColorInterp.palette
        low, span = (0, 255) if self.dtype == np.uint8 else usual_range(values)
        extent = 255 if self.dtype == np.uint8 else float(values.max()) - float(values.min())
        bits = self.dataset.tags(number, ns="IMAGE_STRUCTURE").get("NBITS")
        signed = bool(values.min() < 0)
        return Band(number, low, span, extent, signed, distinct, classes, bits and int(bits))


@dataclass(frozen=True)
class _BandPicture:
    scene: Scene
    band: Band
    size: Size

    def brightness(self, window: Window, size: Size) -> Plane:
        return self.scene.mean_of([self.band], window, size)
