"""What a verification found."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from math import ceil
from pathlib import PurePath
from typing import Any


class Verdict(StrEnum):
    MATCH = "match"
    NO_MATCH = "no-match"
    INCONCLUSIVE = "inconclusive"
    ERROR = "error"


@dataclass(frozen=True)
class Match:
    recipient: str
    copy: str
    log10_p: float
    source: str  # what the copy was made from


@dataclass(frozen=True)
class Finding:
    suspect: str
    verdict: Verdict
    alpha: float
    sha256: str | None = None
    name: str | None = None
    scheme: str | None = None
    log10_p: float = 0.0  # the best bound, corrected for every candidate
    matches: tuple[Match, ...] = ()
    scores: Mapping[str, float] = field(default_factory=dict)
    message: str | None = None
    reason: str | None = None
    notes: tuple[str, ...] = ()
    run_id: str | None = None
    report: str | None = None
    owner_report: str | None = None  # of a document: it shows the page, so it is not logged

    def to_dict(self) -> dict[str, Any]:
        return {"schema": 1, **asdict(self)}

    def doubted(self, reason: str) -> "Finding":
        return replace(self, verdict=Verdict.INCONCLUSIVE, reason=reason)

    def noted(self, note: str) -> "Finding":
        return replace(self, notes=(*self.notes, note))

    @property
    def headline(self) -> str:
        """The verdict in one sentence, claiming no more than a statistic can know."""
        if self.verdict is Verdict.MATCH:
            copies = "copy" if len(self.matches) == 1 else "copies"
            recipients = " and ".join(dict.fromkeys(match.recipient for match in self.matches))
            asset = PurePath(self.matches[0].source).name if "pilot" in self.scores else self.name
            return f"Derives from the {copies} of {asset} issued to {recipients}."
        if self.verdict is Verdict.NO_MATCH:
            return "No evidence that it derives from any copy in the ledger."
        return self.reason or ""

    @property
    def summary(self) -> str:
        lines = [f"{self.suspect}: {self.verdict}", self.headline]
        if self.scores.get("queries"):
            agreed = f"{self.scores['hits']} of {self.scores['queries']} answers agree"
            if self.matches:
                lines.append(f"{agreed}; by chance, at most 1e{ceil(self.log10_p)}.")
            else:
                lines.append(f"{agreed} with the closest copy, too few to name it.")
        if "page" in self.scores:
            read = f"Page {self.scores['page']} of {self.name}; {self.scores['glyphs']} glyphs read"
            chance = f", nc {self.scores['nc']:.2f}; by chance, at most 1e{ceil(self.log10_p)}"
            lines.append(f"{read}{chance * bool(self.matches)}.")
        elif self.matches and "nc" in self.scores:
            undone = f"turned {self.scores['rotation']:g}°, scaled to {self.scores['scale']:.0%}"
            lines.append(
                f"It was {'mirrored, ' * int(self.scores['mirrored'])}{undone}; "
                f"nc {self.scores['nc']:.2f}; by chance, at most 1e{ceil(self.log10_p)}."
            )
        if "wm_rate" in self.scores:
            lines.append(
                f"'WM' for {self.scores['wm_rate']:.1%} of stamped images (never evidence)."
            )
        lines += [f"Message: {self.message}"] * bool(self.message)
        reports = {"Report": self.report, "With the page (private)": self.owner_report}
        links = (f"{title}: {place}" for title, place in reports.items() if place)
        return "\n  ".join([*lines, *self.notes, *links])


def exit_status(verdicts: Iterable[Verdict]) -> int:
    found = set(verdicts)
    ranked = ((Verdict.ERROR, 2), (Verdict.MATCH, 0), (Verdict.INCONCLUSIVE, 3))
    return next((status for verdict, status in ranked if verdict in found), 1)
