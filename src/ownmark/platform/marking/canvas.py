"""Make an image's copies, in this process or in a worker. It reads the source once."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Self

from ownmark.errors import DataError, RefusedError, UsageError
from ownmark.keys import Key
from ownmark.media import photos, pictures
from ownmark.media.brightness import Picture
from ownmark.media.parts import MIN_SIDE
from ownmark.media.sources import File
from ownmark.platform.marking.earlier import Traces
from ownmark.platform.marking.tickets import Made, Ticket, Unmade, attempted
from ownmark.schemes.marks import Mark
from ownmark.schemes.rdwt.embedding import MessageMark
from ownmark.schemes.rdwt.payload import Payload
from ownmark.schemes.ring import reading
from ownmark.schemes.ring.photos import PhotoMarker
from ownmark.schemes.ring.template import ADDRESS_BYTES, Pattern, Template
from ownmark.significance import nc, score_bound

if TYPE_CHECKING:
    from ownmark.schemes.ring.scenes import SceneMarker

READ_BACK = -20
"""The log10 chance that a copy must reach as saved: 1e-9 among a million copies, with room."""

# Once a picture must exceed its budget, it gets enough to outlive an edit too.
_ATTEMPTS = ((1, READ_BACK), (1.35, -32), (1.8, -32), (2.4, READ_BACK))


class MarkedError(RefusedError):
    """The source seems to hold one of our copies."""


@dataclass
class Canvas:
    source: File
    scene: bool
    saved_as: str
    bands: list[int] | None
    max_change: float | None
    notes: tuple[str, ...]  # What the copies lack. Opening the source adds to them.
    earlier: Traces | None = None  # that it is yet to be searched for
    _open: ExitStack = field(default_factory=ExitStack)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        vars(self).pop("_opened", None)
        self._open.__exit__(*error)  # which puts GDAL's errors in our words

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "_opened"} | {"_open": ExitStack()}

    @property
    def picture(self) -> Picture:
        return self._opened[0]

    def check(self) -> None:
        picture = self.picture
        earlier, self.earlier = self.earlier, None
        if earlier and earlier.seem_in(picture):
            raise MarkedError

    def copies(
        self, template: Template, message_key: Key | None, tickets: Sequence[Ticket], scratch: Path
    ) -> Iterator[Made | Unmade]:
        def make(ticket: Ticket) -> Made:
            draw, bits = ticket.draw, ticket.secret
            mark: Mark
            if message_key:
                payload = Payload(draw.copy_id, draw.message or "")
                mark = MessageMark(template, bits, payload, message_key)
            else:
                mark = Pattern(template, bits, bytes.fromhex(draw.copy_id)[:ADDRESS_BYTES])
            staged = scratch / (draw.copy_id + PurePosixPath(ticket.output).suffix)
            quality = _written(marker, mark, staged)
            thumbnail[:] = thumbnail or [(marker.thumbnail().content, marker.step)]
            made = Made(draw, File(staged), ticket.output, quality, notes=self.notes)
            return replace(made, thumbnail=thumbnail[0])

        with self:
            self.check()
            marker = self._opened[1]
            thumbnail: list[tuple[bytes, int]] = []
            yield from attempted(make, tickets)

    @cached_property
    def _opened(self) -> tuple[Picture, "PhotoMarker | SceneMarker"]:
        path, label = self.source.path, self.source.label
        if self.scene:
            from ownmark.media.scenes import writing
            from ownmark.media.scenes.reading import open_scene
            from ownmark.schemes.ring.scenes import SceneMarker

            opening = open_scene(path, label, pictures.form_of(path, label), trusted=True)
            _check_size(raster := self._open.enter_context(opening), label)
            self._note(writing.notes(raster))
            return raster, SceneMarker(raster, self.bands, self.max_change)
        if self.bands or self.max_change is not None:
            raise UsageError(f"--bands and --max-change are for scenes, and {label} is a photo.")
        pictures.check_decoding(path, label)
        photo = photos.for_marking(pictures.content_of(path, label), label, self.saved_as)
        _check_size(photo.grey, label)
        self._note(photo.notes)
        return photo.grey, PhotoMarker(photo)

    def _note(self, notes: tuple[str, ...]) -> None:
        self.notes = tuple(dict.fromkeys(self.notes + notes))


def _check_size(picture: Picture, label: str) -> None:
    if min(picture.size) < MIN_SIDE:
        raise DataError(
            f"{label} is {picture.size[0]}x{picture.size[1]}, too small to hold a mark. "
            f"The least size is {MIN_SIDE}x{MIN_SIDE}."
        )


def _written(marker: "PhotoMarker | SceneMarker", mark: Mark, staged: Path) -> dict[str, float]:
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
