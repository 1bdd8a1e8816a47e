"""Which image format a file is in. By content, as a suffix is only a claim."""

import re
from pathlib import Path

SUFFIXES = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png",),
    "WebP": (".webp",),
    "TIFF": (".tif", ".tiff"),
    "DICOM": (".dcm", ".dicom"),
    "HEIC": (".heic", ".heif"),
    "JPEG 2000": (".jp2", ".j2k"),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "AVIF": (".avif",),
}
FORM_OF_SUFFIX = {suffix: form for form, suffixes in SUFFIXES.items() for suffix in suffixes}

SAVED_INSTEAD = {"HEIC": "JPEG", "AVIF": "JPEG", "JPEG 2000": "TIFF", "BMP": "PNG", "GIF": "PNG"}
"""Formats that are only read, and what their copies are by default."""

_SIGNATURES = {
    "DICOM": rb".{128}DICM",  # first, since its preamble may pose as a TIFF
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "WebP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "AVIF": rb"....ftypavi[fs]",
    "HEIC": rb"....ftyp(hei|hev|mif|msf)",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "BMP": rb"BM....\0\0\0\0",
    "GIF": rb"GIF8[79]a",
}
HEAD_BYTES = 132


def form_of(head: bytes) -> str | None:
    return next((form for form, sign in _SIGNATURES.items() if re.match(sign, head, re.S)), None)


def form_of_file(path: Path) -> str | None:
    with path.open("rb") as file:
        return form_of(file.read(HEAD_BYTES))


def is_image(path: Path) -> bool:
    """Whether it is one or, failing that, is named as one and so must be a damaged one."""
    try:
        return bool(path.is_file() and form_of_file(path)) or (
            path.suffix.lower() in FORM_OF_SUFFIX and not path.is_dir()
        )
    except OSError:
        return path.suffix.lower() in FORM_OF_SUFFIX
