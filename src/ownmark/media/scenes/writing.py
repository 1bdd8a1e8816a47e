"""Write a GeoTIFF that is the source in all but its values."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from numpy.typing import NDArray
from rasterio._err import CPLE_BaseError
from rasterio.enums import MaskFlags, Resampling
from rasterio.errors import RasterioError

from ownmark import progress
from ownmark.errors import OutputError, cause
from ownmark.media import previews
from ownmark.media.brightness import Window
from ownmark.media.scenes.reading import Array, Scene

Edit = Callable[[Window, Array, NDArray[np.bool_] | None], None]
"""Changes a window's (bands, rows, columns) in place. Where given, only where the mask is true."""

_WINDOW_SAMPLES = 8_000_000
_STRUCTURE = ("PREDICTOR", "NBITS", "JPEG_QUALITY", "WEBP_LEVEL", "MAX_Z_ERROR")
_NOT_TAGS = ("IMAGE_STRUCTURE", "DERIVED_SUBDATASETS", "SUBDATASETS", "RPC", "xml:")


def rewrite(scene: Scene, path: Path, edit: Edit) -> None:
    source = scene.dataset
    layout, factors = _layout(source), source.overviews(1) if source.driver == "GTiff" else []
    # A COG has its overviews first, so it can only be copied from a finished file.
    two_passes = factors or source.tags(ns="IMAGE_STRUCTURE").get("LAYOUT") == "COG"
    first = path.with_name(f"plain-{path.name}") if two_passes else path
    plain = {key: layout[key] for key in ("tiled", "blockxsize", "blockysize") if key in layout}
    shape = {key: source.meta[key] for key in ("width", "height", "count", "dtype", "nodata")}
    options = plain | {"bigtiff": "if_safer"} if two_passes else layout
    flags = source.mask_flag_enums[0]
    masked = MaskFlags.per_dataset in flags

    with rasterio.open(first, "w", "GTiff", **shape, **options) as copy:
        _describe(source, copy)
        for place, values, mask in _edited(scene, edit, masked):
            try:
                copy.write(values, window=place)
                if masked and MaskFlags.alpha not in flags:
                    copy.write_mask(mask, window=place)
            except RasterioError as error:
                raise OutputError(f"The copy cannot be written: {cause(error)}") from error
        if factors:
            copy.build_overviews(factors, Resampling.average)
    if two_passes:
        try:
            rasterio.shutil.copy(first, path, driver="GTiff", copy_src_overviews=True, **layout)
        except (RasterioError, CPLE_BaseError) as error:
            raise OutputError(f"The copy cannot be written: {cause(error)}") from error
        first.unlink()


def notes(scene: Scene) -> tuple[str, ...]:
    """What `rewrite` leaves out."""
    source = scene.dataset
    tags = (tag for _, _, each in _tags(source) for tag in each.items())
    dropped = [f"its tag {key}" for key, text in tags if _holds_picture(text)]
    packets = (each for each in source.tag_namespaces() if each.startswith("xml:"))
    dropped += [f"its embedded {each.removeprefix('xml:')}" for each in packets]
    dropped += ["its further pages"] * bool(source.subdatasets)
    dropped += ["its overviews"] * bool(source.driver != "GTiff" and source.overviews(1))
    return previews.note(dropped)


def _edited(scene: Scene, edit: Edit, masked: bool) -> Iterator[tuple[Any, Array, Array | None]]:
    """Each window is edited on another thread, while the one before it is compressed."""
    with ThreadPoolExecutor(1) as editor:
        waiting: deque[tuple[Future[None], tuple[Any, Array, Array | None]]] = deque()
        windows = list(_windows(scene))
        for window in progress.track(windows, f"Marking {scene.name}"):
            place, values = rasterio.windows.Window(*window), scene.read(window)
            mask = scene.dataset.read_masks(1, window=place) if masked else None
            job = editor.submit(edit, window, values, None if mask is None else mask > 0)
            waiting.append((job, (place, values, mask)))
            while len(waiting) > (window is not windows[-1]):
                job, edited = waiting.popleft()
                job.result()
                yield edited


def _layout(source: Any) -> dict[str, Any]:
    if source.driver != "GTiff":
        return {"tiled": True, "compress": "deflate", "predictor": 2, "bigtiff": "if_safer"}
    structure = source.tags(ns="IMAGE_STRUCTURE") | source.tags(1, ns="IMAGE_STRUCTURE")
    layout = {key.lower(): structure[key] for key in _STRUCTURE if key in structure}
    kept = ("tiled", "blockxsize", "blockysize", "compress", "interleave", "photometric")
    layout |= {key: source.profile[key] for key in kept if key in source.profile}
    if source.tags(ns="IMAGE_STRUCTURE").get("LAYOUT") == "COG":
        layout["tiled"] = True  # rasterio takes one column of tiles for strips
    if not layout.get("tiled"):
        layout.pop("blockxsize", None)
    if structure.get("COMPRESSION_REVERSIBILITY") == "LOSSLESS" and layout["compress"] == "webp":
        layout["webp_lossless"] = True
    return layout | {"bigtiff": "if_safer"}


def _describe(source: Any, copy: Any) -> None:
    if source.crs:
        copy.crs = source.crs
    if not source.transform.is_identity:
        copy.transform = source.transform
    elif source.gcps[0]:
        copy.gcps = source.gcps[0], source.gcps[1] or rasterio.CRS()
    if source.rpcs:
        copy.rpcs = source.rpcs
    copy.colorinterp, copy.scales, copy.offsets = source.colorinterp, source.scales, source.offsets
    for number, space, tags in _tags(source):
        kept = {key: text for key, text in tags.items() if not _holds_picture(text)}
        copy.update_tags(number, space, **kept)
    for number, text, unit in zip(source.indexes, source.descriptions, source.units, strict=True):
        if text:
            copy.set_band_description(number, text)
        if unit:
            copy.set_band_unit(number, unit)


def _tags(source: Any) -> Iterator[tuple[int, str | None, dict[str, str]]]:
    """Each band's tags in each namespace. Band 0 is the whole scene."""
    for number in (0, *source.indexes):
        for space in {None, *source.tag_namespaces(number)}:
            if not (space and space.startswith(_NOT_TAGS)):
                yield number, space, source.tags(number, space)


def _holds_picture(text: str) -> bool:
    return previews.holds_picture(text.encode(errors="replace"))


def _windows(scene: Scene) -> Iterator[Window]:
    """Whole blocks where memory allows, so that each is decoded and encoded once."""
    (width, height), (rows, columns) = scene.size, scene.dataset.block_shapes[0]
    most = _WINDOW_SAMPLES // scene.dataset.count
    rows = rows if columns < width else min(256, max(most // width, 1))
    across = max(most // (rows * columns), 1) * columns
    for top in range(0, height, rows):
        for left in range(0, width, across):
            yield scene.within(left, top, across, rows)
