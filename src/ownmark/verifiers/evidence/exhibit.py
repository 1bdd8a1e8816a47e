"""What each kind of asset is given to score one claim of a bundle, and what it gives back."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import log10
from pathlib import Path
from typing import Any

import numpy as np

from ownmark.errors import UsageError
from ownmark.keys import Key
from ownmark.media import forms, parts, pictures
from ownmark.media.brightness import Grey, Picture
from ownmark.media.parts import Part
from ownmark.verifiers.evidence.bundle import Claim, Manifest, Opened, Papers
from ownmark.verifiers.findings import WHOLE

_STRONGEST_COMPARED = -300


@dataclass(frozen=True)
class Auditor:
    """What the auditor brings. Nothing in it comes from the accuser."""

    alpha: float
    suspect: Any = None
    roots: bytes | None = None  # of timestamp authorities, in PEM
    trust: bool = False
    password: str | None = None
    data: Any = None  # the owner's images, for a model that was distilled


@dataclass(frozen=True)
class Score:
    """How well a suspect agrees with one copy, and what must be counted against that."""

    bound: float  # log10 p of the best reading, before any correction
    readings: int  # all that could have been scored, reached or not
    log10_choices: float = 0  # of the other bundles that the accuser could have made in its place
    part: str = WHOLE
    region: tuple[int, int, int, int] | None = None
    share: float | None = None
    from_transcript: bool = False  # whether recorded answers stood in for the suspect
    left_out: str | None = None  # why something that the claim rests on was not used
    checked: tuple[str, ...] = ()
    trusted: tuple[str, ...] = ()


@dataclass(frozen=True)
class Exhibit:
    """One claim, with the members that it rests on."""

    bundle: Opened
    manifest: Manifest
    claim: Claim
    papers: Papers
    key: Key  # the copy's
    patterns: bytes

    def candidates(self, readings: int) -> int:
        """Return the owner's count of candidates, or what the bundle shows it to be at least."""
        stamped = len(self.papers.stamp.leaves) if self.papers.stamp else 1
        return max(self.manifest.candidates, readings * max(stamped, len(self.manifest.claims)))

    def corrected(self, score: Score) -> float:
        """Return the bound with every candidate and every choice of the accuser's counted."""
        return min(score.bound + log10(self.candidates(score.readings)) + score.log10_choices, 0)

    def bears_out_claim(self, bound: float) -> bool:
        """Tell whether an uncorrected bound is as strong as the manifest says.

        Another machine's arithmetic may reach only nine tenths of the claimed power. Far beyond
        any alpha, the power depends mostly on how many pages a release adds together.
        """
        claimed = max(self.claim.log10_p, _STRONGEST_COMPARED)
        return bound + log10(self.manifest.candidates) <= 0.9 * claimed

    def is_settled(self, score: Score, auditor: Auditor) -> bool:
        """Tell whether the claim holds already, so that nothing more needs to be read."""
        as_claimed = auditor.suspect is not None or self.bears_out_claim(score.bound)
        return as_claimed and self.corrected(score) <= log10(auditor.alpha)

    def suspect_file(self, auditor: Auditor) -> Path:
        if isinstance(auditor.suspect, str | os.PathLike):
            return Path(auditor.suspect).expanduser()
        if auditor.suspect is not None:
            raise UsageError("The suspect of an image or a document is a file. Give its path.")
        return self.bundle.path(self.manifest.suspect or "The suspect")


@contextmanager
def opened_picture(path: Path) -> Iterator[Picture]:
    if path.suffix == ".npy":  # it was verified as an array
        yield Grey(np.load(path))
    else:
        with pictures.for_reading(path, path.name) as picture:
            yield picture


@contextmanager
def pictures_in(path: Path, password: str | None) -> Iterator[list[Part]]:
    """Give every picture of a suspect that `verify` would read. A PDF's pages are not pictures."""
    with ExitStack() as stack:
        if path.suffix == ".npy":
            found = [parts.lone(stack.enter_context(opened_picture(path)))]
        elif forms.is_document(path):
            from ownmark.media.pdf import opening

            content = opening.content_of(path, path.name)
            found = stack.enter_context(parts.of_pdf(content, path.name, password))
        else:
            found = stack.enter_context(parts.of_image(path, path.name))
        yield [each for each in found if each.decode]
