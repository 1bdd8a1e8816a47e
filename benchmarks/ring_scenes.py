"""Real scenes: their quality once marked, the paper's attacks, and the ways that scenes leak."""

import warnings

import cv2
import numpy as np
import rasterio
import rasterio.warp
from harness import DATA, describe_machine, report
from ring_harness import Agency

from ownmark.datasets import edits
from ownmark.media.brightness import Grey

AFFINE = [
    [[1, 0.2], [0, 1]],
    [[1, 0], [0.3, 1]],
    [[1.2, 0.15], [0.15, 0.9]],
    [[0.8, 0], [0, 1.2]],
    [[0.9, -0.4], [0.2, 1.1]],
    [[0.7, 0.3], [-0.2, 0.8]],
]


def papers_attacks(plane):
    """The paper crops from the lower right. It prints its six affine maps only as pictures."""
    for degrees in range(15, 181, 15):
        yield f"rotate {degrees}", edits.rotate(plane, degrees)
    for scale in (0.5, 0.6, 0.7, 0.8, 0.9, 1.2):
        yield f"scale {scale}", edits.resize(plane, scale)
    for lost in range(20, 71, 10):
        rows, columns = (round(side * (1 - lost / 100) ** 0.5) for side in plane.shape)
        yield f"crop {lost}%", plane[:rows, :columns]
    for number, matrix in enumerate(AFFINE, 1):
        yield f"affine {number}", edits.affine(plane, matrix)


def stretched(values):
    """From the 2nd to the 98th percentile of the data, as a viewer exports it."""
    low, high = np.percentile(values[values > 0], (2, 98))
    return np.rint(((values - low) / (high - low)).clip(0, 1) * 255).astype(np.uint8)


def leaks(scene, values):
    place = {"gcps": scene.gcps[0], "src_crs": scene.gcps[1]}
    place = place if place["gcps"] else {"src_transform": scene.transform, "src_crs": scene.crs}
    for method in ("nearest", "bilinear"):
        how = {"dst_crs": "EPSG:3857", "resampling": rasterio.enums.Resampling[method]}
        yield f"Web Mercator, {method}", rasterio.warp.reproject(values, **place, **how)[0].mean(0)
    yield "one band", values[-1]
    shown = np.dstack([stretched(band) for band in values[:3]]).squeeze()
    yield "8 bits, JPEG 75", edits.jpeg(shown, 75)
    top, left = (max(0, (side - 512) * 3 // 7) for side in values.shape[1:])
    yield "512 px chip", values[:, top : top + 512, left : left + 512].mean(0)


def main():
    agency = Agency("ring-scenes")
    for path in sorted((DATA / "scenes").glob("*.tif")):
        copy = agency.mark(path)
        with rasterio.open(path) as source, rasterio.open(copy.output) as scene:
            before, values = source.read().astype(np.float32), scene.read().astype(np.float32)
            valid = before != (source.nodata or 0)
            peak = 255 if source.dtypes[0] == "uint8" else float(np.ptp(before[valid]))
            drift = max(
                abs(v[ok].mean(dtype=float) / b[ok].mean(dtype=float) - 1)
                for v, b, ok in zip(values, before, valid, strict=True)
            )
            report(path.name, psnr=cv2.PSNR(before[valid], values[valid], peak), mean_change=drift)
            for edit, suspect in leaks(scene, values * valid):
                agency.trace("as scenes leak", edit, copy, suspect)
        for edit, suspect in papers_attacks((values * valid).mean(0)):
            agency.trace("the paper's attacks", edit, copy, Grey.of(suspect))
    agency.summarise()


if __name__ == "__main__":
    describe_machine()
    warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
    main()
