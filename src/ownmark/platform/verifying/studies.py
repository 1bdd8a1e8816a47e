"""All the reading of a suspect picture or PDF that needs no ledger, here or in a worker."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ownmark.media import pictures
from ownmark.media.brightness import Picture
from ownmark.media.files import sha256_of
from ownmark.media.sources import File
from ownmark.platform.reports import images as reports
from ownmark.schemes.ring.informed import Original
from ownmark.verifiers.images import Examination, Target, search

if TYPE_CHECKING:
    from ownmark.schemes.font.search import Library
    from ownmark.verifiers.documents import Seen


@dataclass(frozen=True)
class Brief:
    """What is looked for. It holds the images' test bits, and no key that signs or unseals."""

    targets: list[Target]
    library: "Library | None"
    alpha: float

    @property
    def schemes(self) -> int:
        return bool(self.targets) + bool(self.library)


@dataclass
class Study:
    """Each part is worked out when it is first asked for."""

    label: str
    digest: str | None
    brief: Brief
    picture: Picture
    original: Original | None = None

    @cached_property
    def seen(self) -> "Seen":
        from ownmark.verifiers import documents, pages

        assert self.brief.library
        return documents.look(self.brief.library, pages.of_picture(self.picture, self.label))

    @cached_property
    def examination(self) -> Examination:
        brief = self.brief
        how: dict[str, Any] = {"alpha": brief.alpha, "schemes": brief.schemes}
        return search(brief.targets, self.picture, self.label, original=self.original, **how)

    @cached_property
    def shown(self) -> dict[str, Any]:
        return reports.shown(self.examination, self.picture)

    def __getstate__(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if name not in ("brief", "picture")}


def of_picture(brief: Brief, suspect: File) -> Study:
    """With every part that a batch can ask for."""
    with pictures.for_reading(suspect.path, suspect.label) as picture:
        study = Study(suspect.label, sha256_of(suspect.path), brief, picture)
        if brief.library:
            study.seen  # noqa: B018
        if brief.targets:
            if study.examination.lead:
                study.shown  # noqa: B018
            study.examination = replace(study.examination, reading=None, detection=None)
    return study


def of_pdf(brief: Brief, suspect: File, password: str | None, intact: bool) -> "Seen":
    from ownmark.media.pdf import opening
    from ownmark.verifiers import documents, pages

    assert brief.library
    content = opening.content_of(suspect.path, suspect.label)
    with pages.of_pdf(content, suspect.label, password, intact) as drawn:
        return documents.look(brief.library, drawn)
