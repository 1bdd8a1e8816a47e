"""Read pictures as they are displayed: upright, bright where bright, 8 bits deep."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter, ImageOps, UnidentifiedImageError

from ownmark.errors import DataError, cause
from ownmark.media.forms import form_of

Pixels = NDArray[np.uint8]
"""One picture as (height, width, channels), or several as (n, height, width, channels)."""

DICOM_SUFFIXES = frozenset({".dcm", ".dicom"})
SUFFIXES = DICOM_SUFFIXES | {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"}
MAX_PIXELS = 175_000_000
_SHARPEN = ImageFilter.Kernel((3, 3), (1, -16, 1, -16, 256, -16, 1, -16, 1))


def decode(content: bytes, name: str) -> Image.Image:
    """The picture in a file's bytes, in mode L or RGB."""
    try:
        return _decode_dicom(content) if form_of(content) == "DICOM" else _decode_picture(content)
    except UnidentifiedImageError as error:
        raise DataError(f"{name} is corrupt, or is not an image. Replace or remove it.") from error
    except Exception as error:  # decoders raise every kind of exception on damaged input
        raise DataError(f"{name} cannot be read: {cause(error)}. Replace or remove it.") from error


def fit(
    picture: Image.Image,
    height: int,
    width: int,
    channels: int,
    resample: Image.Resampling = Image.Resampling.BILINEAR,
) -> Pixels:
    """Squeeze a picture into a model's input size, as training pipelines usually do."""
    resized = picture.convert("L" if channels == 1 else "RGB").resize((width, height), resample)
    return np.asarray(resized).reshape(height, width, channels)


def refit(images: Pixels, height: int, width: int, channels: int) -> Pixels:
    """At another size, such that a model which resizes them back finds their fine detail.

    Its own filter will blur them, so they are sharpened by about as much.
    """
    if images.shape[1:] == (height, width, channels):
        return images
    planes = images[..., 0] if images.shape[-1] == 1 else images
    pictures = [Image.fromarray(each) for each in planes]
    if images.shape[1:3] != (height, width):
        pictures = [each.filter(_SHARPEN) for each in pictures]
    lanczos = Image.Resampling.LANCZOS
    return np.stack([fit(each, height, width, channels, lanczos) for each in pictures])


def as_bytes(values: NDArray[Any]) -> Pixels:
    return np.asarray(np.rint(values.clip(0, 255)).astype(np.uint8))


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}x{height} is past the limit of {MAX_PIXELS:,} pixels")


def _decode_picture(content: bytes) -> Image.Image:
    opened = Image.open(io.BytesIO(content), formats=["PNG", "JPEG", "BMP", "TIFF", "WEBP"])
    check_size(*opened.size)
    picture = ImageOps.exif_transpose(opened)
    if picture.mode.startswith(("I", "F")):
        # Scanners put 10, 12 or 14 bits in a 16-bit file, and the file does not say which.
        values = np.asarray(picture, dtype=np.float32)
        peak = float(values.max())
        white = next((w for w in (1, 255, 1023, 4095, 16383, 65535) if peak <= w), peak)
        return _to_bytes(values / white)
    if picture.has_transparency_data:
        backdrop = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(backdrop, picture.convert("RGBA"))
    return picture.convert("L" if picture.mode in ("1", "L") else "RGB")


def _decode_dicom(content: bytes) -> Image.Image:
    import pydicom
    from pydicom.pixels.processing import apply_color_lut, apply_modality_lut, apply_voi_lut

    scan = pydicom.dcmread(io.BytesIO(content))
    check_size(scan.Columns, scan.Rows)
    if int(scan.get("NumberOfFrames") or 1) > 1:
        raise ValueError(f"it holds {scan.NumberOfFrames} frames, and a sample is one picture")
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(scan.pixel_array, scan)
        return _to_bytes(colours / np.iinfo(colours.dtype).max)
    if scan.SamplesPerPixel == 3:
        return _to_bytes(scan.pixel_array / (2**scan.BitsStored - 1))

    # Send every storable value through the file's own tables, to learn its black and white.
    lowest = -(2 ** (scan.BitsStored - 1)) if scan.PixelRepresentation else 0
    levels = np.arange(lowest, lowest + 2 ** min(scan.BitsStored, 16))
    shown = apply_voi_lut(apply_modality_lut(levels, scan), scan).astype(np.float32)
    shown = (shown - shown.min()) / (np.ptp(shown) or 1)
    if scan.PhotometricInterpretation == "MONOCHROME1":
        shown = 1 - shown
    return _to_bytes(shown.take(scan.pixel_array.astype(np.int32) - lowest, mode="clip"))


def _to_bytes(unit: NDArray[np.floating]) -> Image.Image:
    return Image.fromarray(as_bytes(unit * 255))
