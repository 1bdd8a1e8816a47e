"""Time and memory for the largest inputs: a full Landsat-sized scene, ten times that, and 60 MP."""

import os
import subprocess
import sys
from statistics import median

import numpy as np
import rasterio
from harness import DATA, clock, describe_machine, fresh_vault, report
from PIL import Image
from ring_harness import pixels_of

LAYOUT = {"driver": "GTiff", "tiled": True, "compress": "deflate", "num_threads": "all_cpus"}
SCENES = ("sentinel2-29RKH-tci-uint8-cog", "landsat7-rgb-uint8", "rocky-mountain-rgb-nodata255")

# A child's peak memory starts at its parent's, so it is measured from a small process.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""


def mosaic(path, width, height):
    parts = []
    for name in SCENES:
        with rasterio.open(DATA / "scenes" / f"{name}.tif") as scene:
            parts.append(scene.read(window=((100, 356), (0, scene.width))))
    strip = np.tile(np.concatenate(parts, 2), width // 1000)
    shape = {"width": width, "height": height, "count": 3, "dtype": "uint8", "bigtiff": "if_safer"}
    place = {"crs": "EPSG:32647", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 3e6)}
    with rasterio.open(path, "w", **shape, **place, **LAYOUT) as scene:
        for top in range(0, height, 256):
            rows = np.roll(strip, 3 * top + 17, 2)[:, : height - top, :width]
            scene.write(rows, window=((top, top + rows.shape[1]), (0, width)))
    return path


def plain_copy(source, path):
    with (
        rasterio.Env(GDAL_NUM_THREADS="ALL_CPUS"),
        rasterio.open(source) as scene,
        rasterio.open(path, "w", **scene.profile | LAYOUT) as copy,
    ):
        for top in range(0, scene.height, 256):
            window = (top, min(top + 256, scene.height)), (0, scene.width)
            copy.write(scene.read(window=window), window=window)


def from_the_command_line(vault, source, *options):
    out = vault.path / f"cli{source.suffix}"
    for verb, arguments in {"mark": [source, "--out", out, *options], "verify": [out]}.items():
        command = [sys.executable, "-c", MEASURE, "ownmark", verb, *arguments]
        with clock() as elapsed:
            peak = subprocess.check_output(
                command, env=os.environ | {"OWNMARK_HOME": str(vault.path)}
            )
        report(f"  CLI {verb}", seconds=elapsed(), megabytes=int(peak))
    out.unlink()
    source.unlink()


def main():
    vault, times = fresh_vault("ring-large"), {"copy": [], "mark": []}
    vault.mark(DATA / "scenes" / f"{SCENES[1]}.tif", out=vault.path / "first.tif")
    for number in range(3):
        source = mosaic(vault.path / "scene.tif", 7891, 6941 - number)  # new to the ledger
        with clock() as elapsed:
            plain_copy(source, vault.path / "plain.tif")
        times["copy"].append(elapsed())
        with clock() as elapsed:
            vault.mark(source, out=vault.path / f"{number}.tif")
        times["mark"].append(elapsed())
    copy, mark = map(median, times.values())
    report("7891x6941", copy=copy, mark=mark, ratio=mark / copy)
    from_the_command_line(vault, mosaic(source, 7891, 6942))
    if "--quick" not in sys.argv:
        print("24954x21950")
        from_the_command_line(vault, mosaic(source, 24954, 21950))
    photo = Image.fromarray(pixels_of(DATA / "photos" / "large" / "dragonfly-13mp.jpg"))
    for size, suffix in (((9504, 6336), ".jpg"), ((9504, 6336), ".png"), ((9856, 1400), ".jpg")):
        print(f"{size[0]}x{size[1]}{suffix}")
        photo.resize(size).save(vault.path / f"photo{suffix}", quality=92, compress_level=1)
        from_the_command_line(vault, vault.path / f"photo{suffix}")

    print("4224x3168.jpg, rdwt")
    photo.save(vault.path / "photo.jpg", quality=92)
    from_the_command_line(vault, vault.path / "photo.jpg", "--scheme", "rdwt", "--message", "ours")


if __name__ == "__main__":
    describe_machine()
    main()
