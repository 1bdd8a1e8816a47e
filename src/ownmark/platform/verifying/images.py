"""Verify an image, as a marked picture and as a picture of a marked document."""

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
from ownmark.media import pictures
from ownmark.media.brightness import Grey, Picture
from ownmark.media.files import sha256_of
from ownmark.platform.home import Home
from ownmark.platform.reports.images import render
from ownmark.platform.verifying import Inquiry, has_copies, logged, require_copies
from ownmark.registry.draws import IMAGES
from ownmark.registry.ledger import Ledger
from ownmark.registry.records import Original
from ownmark.schemes import SCHEMES
from ownmark.schemes.ring import informed
from ownmark.schemes.ring.embedding import step_for
from ownmark.verifiers import suspects
from ownmark.verifiers.findings import Finding, Verdict
from ownmark.verifiers.images import earlier_mark, examine, load_targets, message_by_key


def verify_image(
    home: Home, thing: Any, inquiry: Inquiry, original: str | os.PathLike[str] | None
) -> Finding:
    key, label = home.key(), suspects.describe(thing)
    try:
        ledger = home.ledger()
        as_page = not original and has_copies(ledger, "document", inquiry.name, inquiry.scheme)
        if not as_page:
            kind = SCHEMES[inquiry.scheme].kind if inquiry.scheme else "image"
            require_copies(home, ledger, kind, inquiry.name, inquiry.scheme)
    except (LedgerError, StoreError) as error:
        if finding := _by_key_alone(key, thing, inquiry, error):
            return finding
        raise
    as_picture = has_copies(ledger, "image", inquiry.name, inquiry.scheme)
    schemes = as_page + as_picture
    with (
        opened(thing) as (picture, digest),
        _unmarked(key, ledger, original) if original else nullcontext() as source,
    ):
        kept = Path(thing).expanduser().absolute() if digest else getattr(picture, "values", None)
        case: dict[str, Any] = {"suspect": kept}
        if original and source:
            case["original"] = Path(original).expanduser().absolute(), source.step
        if as_page:
            from ownmark.platform.verifying import documents
            from ownmark.verifiers.pages import of_picture

            suspect = of_picture(picture, label)
            shelf, page = documents.examined(home, ledger, suspect, inquiry, schemes)
            if page.finding.matches or not as_picture:
                return documents.reported(home, shelf, page, digest, case)
        targets = load_targets(key, ledger, inquiry.name, inquiry.scheme)
        examination = examine(
            key,
            ledger,
            targets,
            picture,
            label,
            alpha=inquiry.alpha,
            original=source,
            schemes=schemes,
        )
        # An image's report shows the suspect in clear, so a page of ours gets the document's.
        if as_page and page.readings and not examination.finding.name:
            if examination.finding.reason and not page.finding.reason:
                page = replace(page, finding=page.finding.doubted(examination.finding.reason))
            return documents.reported(home, shelf, page, digest, case)
        return logged(
            home,
            ledger,
            replace(examination.finding, sha256=digest),
            lambda finding: render(finding, ledger, examination, picture),
            case,
        )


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
        return
    if isinstance(thing, Image.Image):
        deep = thing.mode.startswith(("I", "F"))
        thing = np.asarray(ImageOps.exif_transpose(thing if deep else thing.convert("RGBA")))
    pixels = np.asarray(thing)
    if pixels.ndim == 3 and pixels.shape[0] < min(pixels.shape[1:]) and pixels.shape[2] > 4:
        pixels = pixels.mean(0)  # bands first, as rasterio reads them
    if pixels.shape[2:] not in ((), (1,), (2,), (3,), (4,)) or pixels.ndim < 2 or not pixels.size:
        raise DataError(f"An array of shape {pixels.shape} is not one picture.")
    if pixels.dtype.kind not in "buif":
        raise DataError(f"An array of {pixels.dtype} is not a picture.")
    yield Grey.of(pixels), None


@contextmanager
def _unmarked(
    key: Key, ledger: Ledger, original: str | os.PathLike[str]
) -> Iterator[informed.Original]:
    label = suspects.describe(original)
    with opened(original) as (picture, digest):
        assert digest
        recorded = ledger.find(Original, source=digest)
        known = any(each.unmarked for each in recorded)
        if not known and (whose := earlier_mark(key, ledger, picture, digest, quickly=False)):
            raise UsageError(
                f"--original {label} is itself marked. {whose} Subtracting it would put that mark "
                "on any suspect. Give the unmarked source."
            )
        usual = step_for(picture.size) if isinstance(picture, Grey) else 1
        yield informed.Original(picture, recorded[0].step if recorded else usual)
