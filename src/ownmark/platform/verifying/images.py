"""Verify an image, as a marked picture and as a picture of a marked document."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageOps

from ownmark.errors import DataError, LedgerError, StoreError, UsageError
from ownmark.keys import Key
from ownmark.media import pictures
from ownmark.media.brightness import Grey, Picture
from ownmark.media.files import sha256_of
from ownmark.media.sources import File
from ownmark.platform import reports
from ownmark.platform.home import Home
from ownmark.platform.verifying import Inquiry, has_copies, logged, require_copies
from ownmark.platform.verifying.studies import Brief, Study
from ownmark.registry.draws import IMAGES
from ownmark.registry.ledger import Ledger
from ownmark.registry.records import Original
from ownmark.schemes import SCHEMES
from ownmark.schemes.ring import informed
from ownmark.schemes.ring.embedding import step_for
from ownmark.verifiers import suspects
from ownmark.verifiers.findings import Finding, Verdict
from ownmark.verifiers.images import Target, confirmed, earlier_mark, load_targets, message_by_key

if TYPE_CHECKING:
    from ownmark.verifiers.shelf import Shelf


@dataclass(frozen=True)
class Desk:
    """What pictures are tested against: the images' copies, and the documents'."""

    key: Key
    ledger: Ledger
    inquiry: Inquiry
    targets: list[Target]
    shelf: "Shelf | None"

    @classmethod
    def open(cls, home: Home, ledger: Ledger, inquiry: Inquiry, pages: bool = True) -> "Desk":
        key, asked, shelf = home.key(), (inquiry.name, inquiry.scheme), None
        if pages and has_copies(ledger, "document", *asked):
            from ownmark.verifiers.shelf import Shelf

            shelf = Shelf.open(key, ledger, inquiry.name, home.kept)
        images = has_copies(ledger, "image", *asked)
        targets = load_targets(key, ledger, *asked, home.kept) if images else []
        return cls(key, ledger, inquiry, targets, shelf)

    def concluded(self, home: Home, study: Study, case: dict[str, Any]) -> Finding:
        shelf, alpha = self.shelf, self.inquiry.alpha
        if shelf:
            from ownmark.platform.verifying.documents import reported
            from ownmark.verifiers import documents, pages

            if self.inquiry.blind:
                suspect = pages.of_picture(study.picture, study.label)
                page = documents.examine_blindly(shelf, suspect, alpha)
            else:
                page = documents.judge(shelf, study.seen, alpha, 1 + bool(self.targets))
            if page.finding.matches or not self.targets:
                return reported(home, shelf, page, study.digest, case)
        finding = confirmed(self.key, self.ledger, study.examination).finding
        # An image's report shows the suspect in clear, so a page of ours gets the document's.
        if shelf and page.readings and not finding.name:
            if finding.reason and not page.finding.reason:
                page = replace(page, finding=page.finding.doubted(finding.reason))
            return reported(home, shelf, page, study.digest, case)

        def render(final: Finding) -> str:
            return reports.page("image", final, self.ledger, **study.shown)

        return logged(home, self.ledger, replace(finding, sha256=study.digest), render, case)


def verify_image(
    home: Home, thing: Any, inquiry: Inquiry, original: str | os.PathLike[str] | None
) -> Finding:
    key = home.key()
    try:
        desk = Desk.open(home, ledger := home.ledger(), inquiry, pages=not original)
        if not desk.shelf:
            kind = SCHEMES[inquiry.scheme].kind if inquiry.scheme else "image"
            require_copies(home, ledger, kind, inquiry.name, inquiry.scheme)
    except (LedgerError, StoreError) as error:
        if finding := _by_key_alone(key, thing, inquiry, error):
            return finding
        raise
    with (
        opened(thing) as (picture, digest),
        _unmarked(key, ledger, original) if original else nullcontext() as source,
    ):
        kept = File.of(thing).again if digest else getattr(picture, "values", None)
        case: dict[str, Any] = {"suspect": kept}
        if original and source:
            case["original"] = File.of(original).again, source.step
        library = desk.shelf.library if desk.shelf and not inquiry.blind else None
        brief = Brief(desk.targets, library, inquiry.alpha)
        study = Study(suspects.describe(thing), digest, brief, picture, source)
        return desk.concluded(home, study, case)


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
