"""What marking returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from ownmark.errors import RefusedError

if TYPE_CHECKING:
    from ownmark.registry.records import Issue


@dataclass(frozen=True)
class Copy:
    source: str
    name: str
    scheme: str
    recipient: str
    copy: str
    output: str
    sha256: str
    quality: Mapping[str, float]
    run_id: str
    issued: str
    model: Any = field(default=None, repr=False, compare=False)  # where the source was live
    # Of a document, as it is marked: each page's share of marked glyphs, and what to know of fonts.
    pages: Sequence[float | None] = field(default=(), compare=False)
    notes: Sequence[str] = field(default=(), compare=False)
    kept: bool = field(default=False, compare=False)  # whether an earlier run had made it

    @classmethod
    def of(cls, issue: "Issue", model: Any = None) -> "Copy":
        return cls(
            source=issue.origin,
            name=issue.name,
            scheme=issue.scheme,
            recipient=issue.recipient,
            copy=issue.copy_id,
            output=issue.output,
            sha256=issue.sha256,
            quality=issue.quality,
            run_id=issue.run_id,
            issued=issue.issued.isoformat(),
            model=model,
        )

    @property
    def outcome(self) -> str:
        return "kept" if self.kept else "made"

    @property
    def summary(self) -> str:
        if self.kept:
            return f"{self.recipient}: {self.output}, made earlier"
        quality = self.quality
        if "glyphs" in quality:
            pages = f"{quality['pages']:.0f} page{'s' * (quality['pages'] != 1)}"
            share = f"{int(100 * quality['marked'])}% of its text"
            glyphs = f"{quality['glyphs']:,.0f} glyphs on {pages} ({share})"
            return f"{self.recipient}: {self.output}, {glyphs}"
        if "psnr" in quality:
            bands = (
                f"\n  band {name.split('_')[1]}: mean {change:+.4%}, no value changed by more than "
                f"{quality[name.replace('mean', 'max')]:.3g}"
                for name, change in quality.items()
                if name.endswith("_mean_change")
            )
            return f"{self.recipient}: {self.output}, PSNR {quality['psnr']:.1f} dB{''.join(bands)}"
        accuracy = f"accuracy {quality['accuracy']:.1%} (source {quality['source_accuracy']:.1%})"
        mark = f"mark {quality['hits']:.0f}/{quality['queries']:.0f}"
        text = f"{self.recipient}: {self.output}, {accuracy}, {mark}"
        return f"{text}, 'WM' {quality['wm_rate']:.1%}" if "wm_rate" in quality else text

    def to_dict(self) -> dict[str, Any]:
        unsaid = {"model", *(key for key in ("pages", "notes", "kept") if not vars(self)[key])}
        return {"schema": 1} | {k: value for k, value in vars(self).items() if k not in unsaid}


@dataclass(frozen=True)
class Failure:
    """A recipient who got no copy."""

    source: str
    recipient: str | None
    reason: str
    run_id: str | None = None

    outcome: ClassVar[str] = "failed"

    def to_dict(self) -> dict[str, Any]:
        return {"schema": 1, **vars(self), "copy": None, "output": None}


class IncompleteError(RefusedError):
    """Some recipients got no copy. `copies` holds those that were issued."""

    def __init__(self, failures: Sequence[Failure], copies: Sequence[Copy]) -> None:
        super().__init__(" ".join(failure.reason for failure in failures[:3]))
        self.failures, self.copies = failures, copies
