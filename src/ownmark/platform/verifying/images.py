"""Verify one picture or PDF, with every scheme that could be in it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ownmark.errors import DataError, LedgerError, StoreError, UsageError
from ownmark.keys import Key
from ownmark.media import parts, pictures
from ownmark.media.brightness import Grey, Picture
from ownmark.media.files import sha256_of
from ownmark.media.sources import File
from ownmark.platform.home import Home
from ownmark.platform.kinds import kind_of
from ownmark.platform.verifying import Inquiry, require_copies, scanning
from ownmark.platform.verifying.context import VerifyContext
from ownmark.registry.draws import IMAGES
from ownmark.registry.ledger import Ledger
from ownmark.registry.records import Draw, Original
from ownmark.schemes import SCHEMES, Kind
from ownmark.schemes.ring import informed
from ownmark.verifiers import suspects
from ownmark.verifiers.findings import Finding, Verdict
from ownmark.verifiers.images.searching import message_by_key


def verify_picture_or_pdf(
    home: Home,
    thing: Any,
    inquiry: Inquiry,
    original: str | os.PathLike[str] | None,
    password: str | None,
) -> Finding:
    key, label, kind = home.key(), suspects.describe(thing), kind_of(thing)
    try:
        context = VerifyContext.open(home, ledger := home.ledger(), inquiry)
        if context.empty or inquiry.blind:
            require_copies(home, ledger, _wanted(kind, inquiry), inquiry.name, inquiry.scheme)
    except (LedgerError, StoreError) as error:
        if kind == "image" and (finding := _by_key_alone(key, thing, inquiry, error)):
            return finding
        raise
    with _recorded_source(ledger, original) if original else nullcontext() as source:
        request = replace(context.request(lone=True), original=source)
        case: dict[str, Any] = {"password": password}
        if original and source:
            case["original"] = File.of(original).again, source.step
        if isinstance(thing, str | os.PathLike):
            file = File.of(thing)
            digest = sha256_of(file.path) if file.path.is_file() else None
            intact = bool(digest and ledger.listed(sha256=digest))
            scan, case["suspect"] = scanning.scan_file(request, file, password, intact), file.again
        else:
            picture, digest = _in_memory(thing), None
            scan = scanning.scan_parts(request, [parts.lone(picture)], label)
            case["suspect"] = picture.values
    return context.log_finding(home, scan, label, digest, case)


def _wanted(kind: Kind, inquiry: Inquiry) -> Kind:
    """Return the kind of copy that the user expects the ledger to have."""
    if inquiry.scheme:
        return SCHEMES[inquiry.scheme].kind
    return "document" if inquiry.blind else kind


def _by_key_alone(key: Key, thing: Any, inquiry: Inquiry, fault: Exception) -> Finding | None:
    name = inquiry.name or IMAGES
    with opened(thing) as (picture, digest):
        payload = message_by_key(key, name, picture) if inquiry.scheme in (None, "rdwt") else None
    if payload is None:
        return None
    return Finding(
        suspects.describe(thing),
        Verdict.INCONCLUSIVE,
        inquiry.alpha,
        digest,
        name,
        "rdwt",
        message=payload.message or None,
        reason=f"It says it is copy {payload.copy_id}. Only the ledger can test that. {fault}",
    )


@contextmanager
def opened(thing: Any) -> Iterator[tuple[Picture, str | None]]:
    """A path, an array or a Pillow image; and its digest, if it is a file."""
    if isinstance(thing, str | os.PathLike):
        path = Path(thing).expanduser()
        with pictures.for_reading(path, suspects.describe(thing)) as picture:
            yield picture, sha256_of(path)
    else:
        yield _in_memory(thing), None


def _in_memory(thing: Any) -> Grey:
    if isinstance(thing, Image.Image):
        if getattr(thing, "n_frames", 1) > 1 and thing.format != "MPO":
            raise UsageError("That image has several frames. Give its path, so that all are read.")
        deep = thing.mode.startswith(("I", "F"))
        thing = np.asarray(ImageOps.exif_transpose(thing if deep else thing.convert("RGBA")))
    pixels = np.asarray(thing)
    if pixels.ndim == 3 and pixels.shape[0] < min(pixels.shape[1:]) and pixels.shape[2] > 4:
        pixels = pixels.mean(0)  # bands first, as rasterio reads them
    if pixels.shape[2:] not in ((), (1,), (2,), (3,), (4,)) or pixels.ndim < 2 or not pixels.size:
        raise DataError(f"An array of shape {pixels.shape} is not one picture.")
    if pixels.dtype.kind not in "buif":
        raise DataError(f"An array of {pixels.dtype} is not a picture.")
    return Grey.of(pixels)


@contextmanager
def _recorded_source(
    ledger: Ledger, original: str | os.PathLike[str]
) -> Iterator[informed.Original]:
    """Subtracting any other file could put a copy's bits on an innocent suspect."""
    label = suspects.describe(original)
    with opened(original) as (picture, digest):
        if not (recorded := ledger.find(Original, source=digest)):
            why = "is itself marked" if ledger.listed(sha256=digest) else "is no recorded source"
            raise UsageError(
                f"--original {label} {why}. Subtracting it could put a mark on any suspect. "
                "Give the very file that was marked: `ownmark list` says where it was."
            )
        copies = frozenset(each.copy_id for each in ledger.find(Draw, source=digest))
        yield informed.Original(picture, recorded[0].step, copies)
