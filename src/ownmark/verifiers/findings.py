"""What a verification found."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from enum import StrEnum
from math import ceil
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from ownmark.errors import BundleError
from ownmark.media import WHOLE as WHOLE
from ownmark.schemes import schemes_of

if TYPE_CHECKING:
    from ownmark.registry.records import Issue

MOSTLY = 0.5
"""Below this share, a match says that its part is mostly other content."""

_MOST_LISTED = 10
_LAYERS = {
    "weights": "Its weights carry that copy's pattern",
    "scores": "Its scores on real images lean as that copy's do",
}


class Verdict(StrEnum):
    MATCH = "match"
    NO_MATCH = "no-match"
    INCONCLUSIVE = "inconclusive"
    ERROR = "error"


@dataclass(frozen=True)
class Tested:
    """One part of a suspect, and what was done with it."""

    part: str
    schemes: tuple[str, ...] = ()  # that read it
    skipped: str | None = None  # why no mark can be in it. This changes no verdict
    doubt: str | None = None  # why finding nothing in it says nothing. This rules out `no-match`


@dataclass(frozen=True)
class RelatedCopy:
    recipient: str
    copy: str


@dataclass(frozen=True)
class Match:
    """One copy whose mark the suspect holds. Nothing in it speaks of any other match."""

    recipient: str
    copy: str
    log10_p: float
    source: str  # what the copy was made from
    name: str = ""
    scheme: str = ""
    part: str = WHOLE
    region: tuple[int, int, int, int] | None = None  # left, top, right, bottom, in pixels
    share: float | None = None  # of the part that is the marked content, where that can be told
    scores: Mapping[str, float] = field(default_factory=dict, hash=False)
    message: str | None = None
    via: tuple[RelatedCopy, ...] = ()  # the earlier copies that this one was made from
    derived: tuple[RelatedCopy, ...] = ()  # the later copies that were made from this one

    @classmethod
    def of(cls, issue: "Issue", log10_p: float, **where: Any) -> "Match":
        subject = issue.origin, issue.name, issue.scheme
        return cls(issue.recipient, issue.copy_id, log10_p, *subject, **where)

    @classmethod
    def from_dict(cls, stated: Mapping[str, Any]) -> "Match":
        related = {
            name: tuple(RelatedCopy(**each) for each in stated.get(name, ()))
            for name in ("via", "derived")
        }
        region = stated.get("region")
        return cls(**{**stated, **related, "region": tuple(region) if region else None})

    @property
    def asset(self) -> str:
        """What people call the source. Images share a name, so each goes by its file's."""
        pictured = self.scheme in schemes_of("image")
        return PurePath(self.source).name if pictured or not self.name else self.name

    @property
    def claim(self) -> str:
        return f"the copy of {self.asset} issued to {self.recipient}"

    @property
    def details(self) -> str:
        """Its part, share and bound, as a phrase."""
        facts = [] if self.part == WHOLE else [self.part]
        if self.region and self.share is not None and self.share < MOSTLY:
            facts.append("from pixel {},{} to {},{}".format(*self.region))
        facts += [] if self.share is None else [f"{self.share:.0%} is that content"]
        return "; ".join([*facts, f"by chance, at most 1e{ceil(self.log10_p)}"])

    @property
    def caveats(self) -> list[str]:
        caveats = []
        if self.share is not None and self.share < MOSTLY:
            what = "the suspect" if self.part == WHOLE else self.part
            caveats.append(
                f"The mark lies on mostly other content: {1 - self.share:.0%} of {what}."
            )
        if self.via:
            caveats.append(f"That copy was made from the one issued to {_listed(self.via)}.")
        if self.derived:
            caveats.append(
                f"Copies for {_listed(self.derived)} were made from that one and hold its mark "
                "too, so the suspect may come from any of them."
            )
        return caveats


def _listed(copies: Iterable[RelatedCopy]) -> str:
    *others, last = dict.fromkeys(each.recipient for each in copies)
    if len(others) > _MOST_LISTED:
        others, last = others[:_MOST_LISTED], f"{len(others) + 1 - _MOST_LISTED:,} more"
    return f"{', '.join(others)} and {last}" if others else last


@dataclass(frozen=True)
class Evidence:
    """A bundle that was written."""

    path: str
    owner: str  # the fingerprint to give an auditor
    weakened: int  # other copies whose patterns it reveals
    renewed: bool  # whether later copies get new patterns
    has_original: bool
    caution: str | None = None  # why a plain `ownmark audit` would not exit 0

    @property
    def note(self) -> str:
        if not self.renewed:
            return "Of the original it holds only the matched pages. It weakens no other copy."
        copies = f"{self.weakened} other {'copy' if self.weakened == 1 else 'copies'}"
        original = " It also holds your original." * self.has_original
        return f"It reveals the patterns of {copies}. Later copies get new ones.{original}"

    @property
    def summary(self) -> str:
        lines = f"Evidence: {self.path}, signed by {self.owner}", self.note, self.caution
        return "\n  ".join(filter(None, lines))


Saver = Callable[["Finding", str | os.PathLike[str], bool], Evidence]


@dataclass(frozen=True)
class Finding:
    suspect: str
    verdict: Verdict
    alpha: float
    sha256: str | None = None
    name: str | None = None
    scheme: str | None = None
    layer: str | None = None  # of a model's mark: the one that names the first match
    log10_p: float = 0.0  # the best bound, corrected for every candidate
    matches: tuple[Match, ...] = ()
    tested: tuple[Tested, ...] = ()
    only: str | None = None  # of a `no-match`: the one asset whose copies were tested
    scores: Mapping[str, float] = field(default_factory=dict)
    message: str | None = None
    reason: str | None = None
    notes: tuple[str, ...] = ()
    run_id: str | None = None
    report: str | None = None
    owner_report: str | None = None  # It shows the suspect, so it is not logged to MLflow.

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> Evidence:
        """Write the signed bundle that `ownmark.audit` checks."""
        if not self.matches:
            raise BundleError(f"{self.suspect} matches no copy, so there is no evidence to save.")
        saver: Saver | None = vars(self).get("_saver")
        if saver is None:
            raise BundleError("Only a finding straight from verify, and not --blind, can be saved.")
        return saver(self, path, force)

    def saved_by(self, saver: Saver) -> "Finding":
        """The saver is no field: it is not compared, printed or pickled."""
        vars(self)["_saver"] = saver
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_saver"}

    def to_dict(self) -> dict[str, Any]:
        return {"schema": 1, **asdict(self)}

    @classmethod
    def from_dict(cls, stated: Mapping[str, Any]) -> "Finding":
        known = {each.name: stated[each.name] for each in fields(cls) if each.name in stated}
        matches = tuple(map(Match.from_dict, stated["matches"]))
        tested = tuple(
            Tested(**{**each, "schemes": tuple(each["schemes"])})
            for each in stated.get("tested", ())
        )
        verdict, notes = Verdict(stated["verdict"]), tuple(stated.get("notes", ()))
        return replace(cls(**known), verdict=verdict, matches=matches, tested=tested, notes=notes)

    def doubted(self, reason: str) -> "Finding":
        return replace(self, verdict=Verdict.INCONCLUSIVE, reason=reason)

    def noted(self, note: str) -> "Finding":
        return replace(self, notes=(*self.notes, note))

    @property
    def headline(self) -> str:
        """The verdict, claiming no more than a statistic can know. Each match stands alone."""
        if self.verdict is Verdict.MATCH:
            return " ".join(self.statements)
        if self.verdict is Verdict.NO_MATCH and self.only:
            return f"No evidence that it derives from a copy of {self.only}. No other was tested."
        if self.verdict is Verdict.NO_MATCH:
            return "No evidence that it derives from any copy in the ledger."
        return self.reason or ""

    @property
    def statements(self) -> list[str]:
        """One for each match. That of a lone match on a whole suspect leaves out the figures."""
        plain = len(self.matches) == 1 and self.matches[0].part == WHOLE
        return [
            " ".join([f"Derives from {match.claim}{details}.", *match.caveats])
            for match in self.matches
            for details in ["" if plain else f" ({match.details})"]
        ]

    @property
    def summary(self) -> str:
        lines = [f"{self.suspect}: {self.verdict}", *(self.statements or [self.headline])]
        if len(self.matches) < 2:
            lines += self._measurements()
        if self.matches and (unread := [each.part for each in self.tested if each.doubt]):
            more = f" and {len(unread) - 1:,} more" if len(unread) > 1 else ""
            lines.append(f"Other copies are not ruled out in: {unread[0]}{more}.")
        lines += [f"Message: {self.message}"] * bool(self.message)
        reports = {"Report": self.report, "With pictures (private)": self.owner_report}
        links = (f"{title}: {place}" for title, place in reports.items() if place)
        return "\n  ".join([*lines, *self.notes, *links])

    def _measurements(self) -> list[str]:
        """Return what was read, of the one match or of the closest copy."""
        scores, lines = self.scores, []
        chance = f"by chance, at most 1e{ceil(self.log10_p)}"
        if found := _LAYERS.get(self.layer or ""):
            lines.append(f"{found}; {chance}.")
        elif scores.get("queries"):
            agreed = f"{scores['hits']} of {scores['queries']} answers agree"
            too_few = f"{agreed} with the closest copy, too few to name it."
            lines.append(f"{agreed}; {chance}." if self.matches else too_few)
        if "page" in scores:
            read = f"Page {scores['page']} of {self.name}; {scores['glyphs']} glyphs read"
            lines.append(
                f"{read}, nc {scores['nc']:.2f}; {chance}." if self.matches else f"{read}."
            )
        elif self.matches and "rotation" in scores:
            mirrored = "mirrored, " if scores["mirrored"] else ""
            undone = f"turned {scores['rotation']:g}°, scaled to {scores['scale']:.0%}"
            lines.append(f"It was {mirrored}{undone}; nc {scores['nc']:.2f}; {chance}.")
        if "wm_rate" in scores:
            lines.append(f"'WM' for {scores['wm_rate']:.1%} of stamped images (never evidence).")
        return lines


def exit_status(verdicts: Iterable[Verdict]) -> int:
    found = set(verdicts)
    ranked = ((Verdict.ERROR, 2), (Verdict.MATCH, 0), (Verdict.INCONCLUSIVE, 3))
    return next((status for verdict, status in ranked if verdict in found), 1)
