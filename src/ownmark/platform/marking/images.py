"""Mark a photo or a scene for each recipient."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from ownmark import progress
from ownmark.errors import DataError, RefusedError, UsageError
from ownmark.keys import Key
from ownmark.media import forms, photos, pictures
from ownmark.media.brightness import Picture
from ownmark.media.files import sha256_of
from ownmark.platform.copies import Copy, Failure
from ownmark.platform.home import Home
from ownmark.platform.marking import DEFAULT_TEMPLATE, Order, outputs
from ownmark.platform.marking.handover import Handover, Made
from ownmark.platform.recipients import tidy
from ownmark.registry import draws
from ownmark.registry.records import Draw, Original
from ownmark.schemes import SCHEMES
from ownmark.schemes.marks import Mark
from ownmark.schemes.rdwt.embedding import MessageMark
from ownmark.schemes.rdwt.payload import Payload, check_message
from ownmark.schemes.ring import reading
from ownmark.schemes.ring.embedding import MIN_SIDE
from ownmark.schemes.ring.photos import PhotoMarker
from ownmark.schemes.ring.template import ADDRESS_BYTES, Pattern, Template
from ownmark.significance import nc, score_bound
from ownmark.verifiers import suspects
from ownmark.verifiers.images import earlier_mark

if TYPE_CHECKING:
    from ownmark.schemes.ring.scenes import SceneMarker

READ_BACK = -20
"""The log10 chance that a copy must reach as saved: 1e-9 among a million copies, with room."""

# Once a picture must exceed its budget, it gets enough to outlive an edit too.
_ATTEMPTS = ((1, READ_BACK), (1.35, -32), (1.8, -32), (2.4, READ_BACK))


def mark_image(
    home: Home,
    source: str | os.PathLike[str],
    bands: str | Sequence[int] | None,
    max_change: float | None,
    message: str | None,
    order: Order,
) -> Iterator[Copy | Failure]:
    if SCHEMES[order.scheme].message:
        message = message or ""  # never None, so that its bits are not those of a ring copy
        check_message(message)
    origin, path = suspects.describe(source), Path(source).expanduser()
    name = tidy(order.name or draws.IMAGES, "name")
    scene = pictures.is_scene(path, origin)
    places, sidecars = _plan(path, origin, name, scene, order)
    runs = home.runs
    saved_as = forms.FORM_OF_SUFFIX[Path(places[order.recipients[0]]).suffix.lower()]
    with _opened(path, origin, scene, saved_as, _band_numbers(bands), max_change) as opened:
        picture, marker = opened
        ledger = home.ledger(create=True)
        key, digest = home.key(), sha256_of(path)
        recorded = ledger.find(Original, name=name, source=digest)
        checked = not order.force and not any(each.unmarked for each in recorded)
        if checked and (whose := earlier_mark(key, ledger, picture, digest, quickly=True)):
            raise RefusedError(
                f"{origin} is already marked. {whose} A leak of a copy made from it would name "
                "that recipient too. Mark the unmarked source, or use --force."
            )
        content, drawn = draws.draw(
            key,
            ledger,
            name,
            order.scheme,
            digest,
            order.recipients,
            lambda k: [Template.draw(k).content],
            message,
            tsa=order.tsa,
        )
        template = Template(content)

        with runs.start(f"mark {path.name}") as run, TemporaryDirectory() as scratch:
            settings = {"source": origin, "name": name, "scheme": order.scheme}
            run.log(params=settings, tags={"job": "mark", "name": name})
            handover = Handover(key, ledger, run, order.scheme, origin, digest, order.force)

            def deliver(batch: list[Made]) -> list[Copy | Failure]:
                records, sealed = [], {}
                if not recorded:
                    thumbnail = marker.thumbnail().content
                    own = hashlib.sha256(thumbnail).hexdigest()
                    subject = drawn[0].subject()
                    records = [Original(**subject, digest=own, step=marker.step, unmarked=checked)]
                    sealed = {own: records[0].key(key).seal(thumbnail)}
                    recorded.extend(records)
                return handover.deliver(batch, records, sealed)

            def make(draw: Draw) -> Made:
                place = places[draw.recipient]
                staged = Path(scratch, draw.copy_id + Path(place).suffix)
                quality = _make(marker, _mark_for(draw, template, key), staged)
                return Made(draw, staged, place, quality, sidecars=sidecars[place])

            each = drawn if scene else progress.track(drawn, f"Marking {path.name}")
            yield from handover.in_batches(each, make, deliver)


def _plan(
    path: Path, origin: str, name: str, scene: bool, order: Order
) -> tuple[dict[str, str], dict[str, dict[Path, Path]]]:
    """Each recipient's output, and each output's sidecars."""
    form = pictures.form_of(path, origin)
    usual = forms.SAVED_INSTEAD.get(form, form)
    fits = forms.FORM_OF_SUFFIX.get(path.suffix.lower()) == usual
    stem = path.stem if path.suffix.lower() in forms.FORM_OF_SUFFIX else path.name
    file = path.name if fits else stem + forms.SUFFIXES[usual][0]
    written = [usual] if scene or form == "DICOM" else ["JPEG", "PNG", "WebP", "TIFF"]
    suffixes = [suffix for each in written for suffix in forms.SUFFIXES[each]]
    template = os.fspath(order.out or DEFAULT_TEMPLATE)
    fields = {"name": name, "file": file}
    places = outputs.plan(template, order.recipients, fields, origin, suffixes, force=order.force)

    sidecars: dict[str, dict[Path, Path]] = {place: {} for place in places.values()}
    if scene:
        from ownmark.media.scenes.writing import sidecars as beside

        for place in sidecars:
            carried = beside(path, Path(place)).items()
            sidecars[place] = {to: file for to, file in carried if to.resolve() != file.resolve()}
            for to in sidecars[place]:
                outputs.check_free(to, path, order.force)
    return places, sidecars


@contextmanager
def _opened(
    path: Path,
    origin: str,
    scene: bool,
    saved_as: str,
    bands: list[int] | None,
    max_change: float | None,
) -> Iterator[tuple[Picture, "PhotoMarker | SceneMarker"]]:
    if scene:
        from ownmark.media.scenes.reading import open_scene
        from ownmark.schemes.ring.scenes import SceneMarker

        with open_scene(path, origin, pictures.form_of(path, origin), trusted=True) as raster:
            _check_size(raster, origin)
            yield raster, SceneMarker(raster, bands, max_change)
        return
    if bands or max_change is not None:
        raise UsageError(f"--bands and --max-change are for scenes, and {origin} is a photo.")
    photo = photos.for_marking(pictures.content_of(path, origin), origin, saved_as)
    _check_size(photo.grey, origin)
    yield photo.grey, PhotoMarker(photo)


def _check_size(picture: Picture, origin: str) -> None:
    if min(picture.size) < MIN_SIDE:
        raise DataError(
            f"{origin} is {picture.size[0]}x{picture.size[1]}, too small to hold a mark. "
            f"The least size is {MIN_SIDE}x{MIN_SIDE}."
        )


def _band_numbers(bands: str | Sequence[int] | None) -> list[int] | None:
    if bands is None:
        return None
    text = bands if isinstance(bands, str) else ",".join(map(str, bands))
    spans = [re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", part.strip()) for part in text.split(",")]
    numbers = [
        n for each in spans if each for n in range(int(each[1]), int(each[2] or each[1]) + 1)
    ]
    if not (numbers and all(spans)):
        raise UsageError(f"--bands {text} is not a list of band numbers, such as 1,2,3 or 1-6.")
    return numbers


def _mark_for(draw: Draw, template: Template, key: Key) -> Mark:
    bits = template.test_bits(draw.key(key))
    if draw.scheme == "rdwt":
        payload = Payload(draw.copy_id, draw.message or "")
        return MessageMark(
            template, bits, payload, draws.drawing_key(key, draw.name, draw.generation)
        )
    return Pattern(template, bits, bytes.fromhex(draw.copy_id)[:ADDRESS_BYTES])


def _make(marker: "PhotoMarker | SceneMarker", mark: Mark, staged: Path) -> dict[str, float]:
    """A retry changes the strength, never the bits."""
    for boost, needed in _ATTEMPTS:
        quality, view = marker.write(mark, boost, staged)
        scores = mark.read_back(reading.as_issued(view, mark.template))
        if scores is not None and (bound := float(score_bound(mark.test_bits, scores))) <= needed:
            quality |= {"nc": nc(mark.test_bits, scores), "log10_p": bound}
            return {name: float(f"{value:.6g}") for name, value in quality.items()}
    raise RefusedError(
        "the mark does not read back. The picture has too little room for one: it is small and "
        "busy, mostly empty or transparent, or --max-change is too low."
    )
