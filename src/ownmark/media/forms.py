"""Which format an image or a document is in. By content, as a suffix is only a claim."""

import re
from pathlib import Path, PurePath

from ownmark.errors import DataError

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

_PDF = re.compile(rb"[^\0]{0,1024}?%PDF-")
_OFFICE_SUFFIXES = (".doc", ".docx", ".ppt", ".pptx", ".xls", ".xlsx", ".odt", ".odp", ".rtf")
_OFFICE_SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"{\\rtf")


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


def is_document(path: Path) -> bool:
    """Whether it is a PDF, or is named as a document and is no image."""
    named = path.suffix.lower() in (".pdf", ".txt", *_OFFICE_SUFFIXES)
    try:
        if not path.is_file():
            return named and not path.is_dir()
        with path.open("rb") as file:
            head = file.read(1030)
    except OSError:
        return named
    return not form_of(head) and (named or bool(_PDF.match(head)))


def is_plain_text(content: bytes, name: str) -> bool:
    """Rather than a PDF. An office file is neither, and is refused."""
    suffix = PurePath(name).suffix.lower()
    if content.startswith(b"%PDF-"):
        return False
    if content.startswith(_OFFICE_SIGNATURES) or suffix in _OFFICE_SUFFIXES:
        raise DataError(f"{name} is an office file, such as Word's. Export it to PDF first.")
    return suffix == ".txt"
