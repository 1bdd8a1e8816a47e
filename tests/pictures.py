"""Generated photos and scenes, and ways to look at them."""

from functools import cache

import cv2
import numpy as np
import rasterio
from PIL import Image, ImageOps

from ownmark.datasets import synthetic

photo = cache(synthetic.picture)


def save(path, pixels, **options):
    Image.fromarray(np.ascontiguousarray(pixels)).save(path, **options)
    return path


def shown(path):
    return np.asarray(ImageOps.exif_transpose(Image.open(path)))


def psnr(first, second, peak=255):
    return cv2.PSNR(first.astype(float), second.astype(float), peak)


def bands(seed=3, side=600, count=3, dtype="uint16"):
    """(count, side, side), with a collar of zeros."""
    colours = photo(seed, side, side).transpose(2, 0, 1)[np.arange(count) % 3].astype(float)
    scale, offset = {"uint8": (0.95, 1), "float32": (1 / 300, 0.02)}.get(dtype, (40, 5000))
    grain = np.random.default_rng(seed).random(colours.shape)
    values = ((colours + grain) * scale + offset).astype(dtype)
    rows, columns = np.mgrid[:side, :side]
    values[:, rows + columns < side // 3] = 0
    return values


def save_scene(path, values, describe=None, **options):
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 5.3e6)}
    count, height, width = values.shape
    options = {"driver": "GTiff", **place, **options}
    with rasterio.open(
        path, "w", width=width, height=height, count=count, dtype=values.dtype, **options
    ) as scene:
        scene.write(values)
        if describe:
            describe(scene)
    return path


def read_scene(path):
    with rasterio.open(path) as scene:
        return scene.read()


def notched(grey):
    """With the brightest peaks of the ring's band cut out of the spectrum, and all near them."""
    spectrum = np.fft.rfft2(grey)
    radii = np.hypot(np.fft.fftfreq(grey.shape[0])[:, None], np.fft.rfftfreq(grey.shape[1]))
    spectrum[np.abs(radii - 41 / 256) < 0.007] = 0
    return np.rint(np.fft.irfft2(spectrum, grey.shape)).clip(0, 255).astype(np.uint8)


def folded(grey):
    """With the mean of its tiles' fine detail taken from each of them."""
    detail = grey - cv2.GaussianBlur(grey.astype(float), (0, 0), 3)
    rows, columns = (side // 256 for side in grey.shape)
    tile = detail[: rows * 256, : columns * 256].reshape(rows, 256, columns, 256).mean((0, 2))
    estimate = np.tile(tile, (rows + 1, columns + 1))[: grey.shape[0], : grey.shape[1]]
    return np.rint(grey - estimate).clip(0, 255).astype(np.uint8)


def archive(folder, count):
    """A folder of small photos."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        save(folder / f"{number:02}.png", photo(number + 20, 320, 256))
    return folder
