"""Check a bundle as somebody who trusts neither side."""

import base64
import hashlib
import os
from dataclasses import asdict, dataclass, field, replace
from importlib import import_module
from math import floor, log10
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from ownmark.errors import BundleError, OwnmarkError, StampError, UsageError, cause
from ownmark.keys import KEY_BYTES, Key, PublicKey
from ownmark.registry import stamps
from ownmark.schemes import SCHEMES
from ownmark.significance import DEFAULT_ALPHA, check_alpha
from ownmark.verifiers import suspects
from ownmark.verifiers.evidence import bundle
from ownmark.verifiers.evidence.bundle import Claim, Manifest, Opened, Papers
from ownmark.verifiers.evidence.exhibit import Auditor, Exhibit, Score
from ownmark.verifiers.findings import MOSTLY, Match


@dataclass
class Audit:
    bundle: str
    alpha: float = DEFAULT_ALPHA  # the auditor's
    owner: str | None = None  # the signer's fingerprint
    intact: bool = False  # whether every member is as it was signed
    transcript_only: bool = False  # whether a match rests on answers that the accuser recorded
    matches: list[Match] = field(default_factory=list)  # as recomputed
    faults: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    trusted: list[str] = field(default_factory=list)  # what the bundle cannot prove
    stamped: str | None = None
    log10_tries: float | None = None  # of keys, to forge the weakest match

    @property
    def valid(self) -> bool:
        return bool(self.matches) and not self.faults

    @property
    def exit_status(self) -> int:
        if not self.valid:
            return 1
        return 3 if self.transcript_only else 0

    def to_dict(self) -> dict[str, Any]:
        return {"schema": 1, "valid": self.valid, **asdict(self)}

    @property
    def summary(self) -> str:
        if not self.valid:
            intact = ["Its members are intact, as they were signed."] * self.intact
            return "\n  ".join([f"{self.bundle}: NOT valid", *self.faults, *intact])
        lines = [f"{self.bundle}: valid"]
        if self.transcript_only:
            lines[0] += (
                ", but its transcript is only the accuser's word. Repeat the test with --suspect."
            )
        derives = "If the transcript is true, derives" if self.transcript_only else "Derives"
        for match in self.matches:
            lines.append(f"  {derives} from {match.claim} ({match.details}).")
            lines += [f"  {each}" for each in match.caveats]
        for title, items in (("Checked:", self.checked), ("Taken on trust:", self.trusted)):
            lines += [title, *(f"  - {each}" for each in dict.fromkeys(items))]
        return "\n".join(lines)


def audit(
    path: str | os.PathLike[str],
    *,
    owner: str | None = None,
    suspect: Any = None,
    alpha: float = DEFAULT_ALPHA,
    roots: str | os.PathLike[str] | None = None,
    trust: bool = False,
    password: str | None = None,
    data: Any = None,
) -> Audit:
    """Recompute a bundle's finding.

    `owner` is the fingerprint that must have signed it, `suspect` a file, URL or model to test in
    place of the bundle's, and `roots` a PEM file of timestamp authorities. `alpha` is the bound
    that each match must reach, whichever the owner used. `data` is the owner's images, which a
    suspect that was distilled is tested on.
    """
    check_alpha(alpha)
    result = Audit(os.fspath(path), alpha)
    try:
        certificates = None if roots is None else Path(roots).expanduser().read_bytes()
    except OSError as error:
        raise UsageError(f"--roots {roots} cannot be read: {error.strerror}.") from error
    auditor = Auditor(alpha, suspect, certificates, trust, password, data)
    with bundle.opened(Path(path).expanduser()) as opened:
        result.faults += opened.faults
        result.intact = not opened.faults
        if opened.owner:
            _check_signer(result, opened.owner, owner)
        if result.faults or not (manifest := opened.manifest):
            return result
        result.checked.append(f"All {len(manifest.members)} members are as they were signed.")
        if len({claim.copy_id for claim in manifest.claims}) < len(manifest.claims):
            result.faults.append(f"{bundle.MANIFEST} claims one copy twice.")
            return result
        for claim in manifest.claims:
            try:
                _check_claim(result, _exhibit(opened, manifest, claim), auditor)
            except (BundleError, StampError) as error:
                result.faults.append(str(error))
            except OwnmarkError:
                raise
            except (ValueError, LookupError, TypeError, AttributeError, BadZipFile) as error:
                # It is signed, but it is nonsense.
                result.faults.append(f"{claim.member('')} cannot be used: {cause(error)}")
    if result.matches:
        result.log10_tries = -max(match.log10_p for match in result.matches)
        result.trusted += [
            f"That the owner did not try about 1e{floor(result.log10_tries)} keys, which is what "
            "forging this result by chance would take.",
            "That the copy went to its recipient, and that no unlisted copy was made from it. The "
            "owner holds it too, and could leak it.",
        ]
    return result


def _check_signer(result: Audit, signer: PublicKey, pinned: str | None) -> None:
    result.owner = signer.fingerprint
    if pinned is None:
        result.trusted.append(f"That the key {result.owner} is the owner's. --owner checks that.")
    elif pinned.strip().lower() == result.owner:
        result.checked.append(f"It is signed by the key {result.owner}, as required.")
    else:
        result.faults.append(
            f"{bundle.SIGNATURE} is by the key {result.owner}, not {pinned}: it was re-signed, "
            "or is somebody else's."
        )


def _exhibit(opened: Opened, manifest: Manifest, claim: Claim) -> Exhibit:
    record, key_file = claim.member("record.json"), claim.member("key")
    papers = Papers.model_validate_json(opened.path(record).read_bytes())
    draw, issue = papers.draw, papers.issue
    if draw.scheme not in SCHEMES or draw.format > SCHEMES[draw.scheme].format:
        raise UsageError(f"{record} is of a newer Ownmark's scheme. Upgrade to check it.")
    key = Key(bytes.fromhex(opened.path(key_file).read_text()))
    if len(key.secret) != KEY_BYTES or draw.id_of(key) != claim.copy_id:
        raise BundleError(f"{key_file} is not the key of copy {claim.copy_id}.")
    # A timestamp covers only the draw, so the issue may say nothing else.
    shared = {"copy_id", "recipient", "name", "source"}
    agreed = draw.model_dump(include=shared) == issue.model_dump(include=shared)
    same_kind = SCHEMES[draw.scheme].kind == SCHEMES[issue.scheme].kind
    if not (draw.copy_id == claim.copy_id and agreed and same_kind):
        raise BundleError(f"{record} is not the record of copy {claim.copy_id}.")
    patterns = opened.path(f"patterns/{draw.patterns}").read_bytes()
    if hashlib.sha256(patterns).hexdigest() != draw.patterns:
        raise BundleError(f"patterns/{draw.patterns} is not what its name says.")
    return Exhibit(opened, manifest, claim, papers, key, patterns)


def _check_claim(result: Audit, exhibit: Exhibit, auditor: Auditor) -> None:
    copy, issue = exhibit.claim.copy_id, exhibit.papers.issue
    # The bits follow from the copy's key and the patterns' digest, so no pattern can suit them.
    result.checked.append(f"The key is that of copy {copy}, and its patterns are recorded.")
    # The key must predate the leak, or it could have been chosen to fit.
    _check_date(result, exhibit, auditor.roots)
    # The recorded score is only a claim. Each kind of asset has a module that scores it again.
    kind = import_module(f"{__package__}.{SCHEMES[issue.scheme].kind}s")
    score: Score = kind.rescore(exhibit, auditor)
    # The threshold is the auditor's, and whatever the accuser could choose is counted.
    bound = exhibit.corrected(score)
    if auditor.suspect is not None:
        tested = suspects.describe(auditor.suspect)
    else:
        tested = "The transcript" if score.from_transcript else "The bundle's suspect"
    notes = [*score.checked, *filter(None, [score.left_out])]
    if not bound <= log10(auditor.alpha):  # NaN fails too
        short = f"log10 p is {bound:.1f}, and alpha is {auditor.alpha:g}."
        raise BundleError(" ".join([f"{tested} does not match copy {copy}: {short}", *notes]))
    as_claimed = auditor.suspect is None and not score.left_out
    if as_claimed and not exhibit.bears_out_claim(score.bound):
        claimed = f"claims a log10 p of {exhibit.claim.log10_p:.1f}"
        raise BundleError(f"{bundle.MANIFEST} {claimed}, and it is {bound:.1f}.")

    where = {"part": score.part, "region": score.region, "share": score.share}
    result.matches.append(_as_stated(Match.of(issue, bound, **where), exhibit, auditor))
    if score.from_transcript:
        result.transcript_only = True
        result.checked.append(f"The transcript agrees with copy {copy}. No suspect was asked.")
        result.trusted.append(
            "That the transcript is what the suspect gave. The owner knows the right answers, and "
            "could have written it. --suspect asks the model itself."
        )
    else:
        result.checked.append(f"{tested} was scored anew against copy {copy}.")
        if auditor.suspect is None:
            result.trusted.append(
                "That the bundle's suspect is the leak. --suspect tests your own file."
            )
    result.checked += notes
    candidates = exhibit.candidates(score.readings)
    counted = f"That only {candidates:,} combinations of copy and reading could be tried."
    result.trusted += [*score.trusted, counted]


def _as_stated(match: Match, exhibit: Exhibit, auditor: Auditor) -> Match:
    """Add the owner's own caveats. They cannot be recomputed, and only protect the accused."""
    stated = (Match.from_dict(each) for each in exhibit.manifest.finding.get("matches", ()))
    own = next((each for each in stated if each.copy == match.copy), match)
    match = replace(match, via=own.via, derived=own.derived)
    if auditor.suspect is None and own.share is not None and own.share < MOSTLY:
        return replace(match, share=own.share, region=own.region)
    return match


def _check_date(result: Audit, exhibit: Exhibit, roots: bytes | None) -> None:
    draw, stamp, signer = exhibit.papers.draw, exhibit.papers.stamp, exhibit.bundle.owner
    if stamp is None or signer is None:
        if roots is not None:
            raise BundleError(f"Copy {draw.copy_id} has no timestamp for --roots to check.")
        issued = f"{exhibit.papers.issue.issued:%Y-%m-%d}"
        result.trusted.append(f"That the copy's key dates from {issued}. It has no timestamp.")
        return
    member = exhibit.claim.member("seed")
    seed = Key(bytes.fromhex(exhibit.bundle.path(member).read_text()))
    reply, message = base64.b64decode(stamp.reply), stamps.commitment(signer, draw, stamp.leaves)
    if stamps.leaf(seed, draw) not in stamp.leaves:
        raise BundleError(f"{member} is not a seed that was committed to for this recipient.")
    if draw.stamped(seed, stamps.nonce_of(reply, message)) != exhibit.key:
        raise BundleError(f"{exhibit.claim.member('key')} does not follow from the timestamp.")
    when = stamps.time_of(reply, message)
    dated = f"the key, patterns, source and recipient were fixed on {when:%Y-%m-%d at %H:%M} UTC"
    if roots is None:
        result.trusted.append(f"That {dated}, as its timestamp says. --roots checks that.")
    else:
        stamps.check(reply, message, roots)
        result.stamped = when.isoformat()
        result.checked.append(f"An authority under your roots attests that {dated}.")
