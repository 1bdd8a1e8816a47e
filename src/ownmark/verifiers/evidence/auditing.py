"""Check a bundle as somebody who trusts neither side."""

import base64
import hashlib
import os
from dataclasses import asdict, dataclass, field
from math import ceil, floor, log10
from pathlib import Path
from typing import Any

from ownmark.errors import BundleError, OwnmarkError, StampError, UsageError, cause
from ownmark.keys import KEY_BYTES, Key, PublicKey
from ownmark.media.files import sha256_of
from ownmark.registry import stamps
from ownmark.schemes import SCHEMES
from ownmark.verifiers import suspects
from ownmark.verifiers.evidence import bundle
from ownmark.verifiers.evidence.bundle import Claim, Manifest, Opened, Papers
from ownmark.verifiers.evidence.rescoring import Exhibit, Own, rescore
from ownmark.verifiers.findings import Match

_ROUNDING = 0.9  # another machine's arithmetic may reach only this share of the claimed power


@dataclass
class Audit:
    bundle: str
    owner: str | None = None  # the signer's fingerprint
    matches: list[Match] = field(default_factory=list)  # as recomputed
    faults: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    trusted: list[str] = field(default_factory=list)  # what the bundle cannot prove
    stamped: str | None = None
    log10_tries: float | None = None  # of keys, to forge the weakest match

    @property
    def valid(self) -> bool:
        return bool(self.matches) and not self.faults

    def to_dict(self) -> dict[str, Any]:
        return {"schema": 1, "valid": self.valid, **asdict(self)}

    @property
    def summary(self) -> str:
        if not self.valid:
            return "\n  ".join([f"{self.bundle}: NOT valid", *self.faults])
        lines = [f"{self.bundle}: valid"]
        for match in self.matches:
            lines.append(
                f"  Derives from the copy of {match.source} issued to {match.recipient}; "
                f"by chance, at most 1e{ceil(match.log10_p)}."
            )
        for title, items in (("Checked:", self.checked), ("Taken on trust:", self.trusted)):
            lines += [title, *(f"  - {each}" for each in dict.fromkeys(items))]
        return "\n".join(lines)


def audit(
    path: str | os.PathLike[str],
    *,
    owner: str | None = None,
    suspect: Any = None,
    roots: str | os.PathLike[str] | None = None,
    trust: bool = False,
    password: str | None = None,
    data: Any = None,
) -> Audit:
    """Recompute a bundle's finding.

    `owner` is the fingerprint that must have signed it, `suspect` a file, URL or model to test in
    place of the bundle's, and `roots` a PEM file of timestamp authorities. `data` is the owner's
    images, which a suspect that was distilled is tested on.
    """
    result = Audit(os.fspath(path))
    try:
        certificates = None if roots is None else Path(roots).expanduser().read_bytes()
    except OSError as error:
        raise UsageError(f"--roots {roots} cannot be read: {error.strerror}.") from error
    with bundle.opened(Path(path).expanduser()) as opened:
        result.faults += opened.faults
        if opened.owner:
            _check_signer(result, opened.owner, owner)
        if result.faults or not opened.manifest:
            return result
        manifest, own = opened.manifest, Own(suspect, trust, password, data)
        result.checked.append(f"All {len(manifest.members)} members are as they were signed.")
        for claim in manifest.claims:
            try:
                _check_claim(result, _exhibit(opened, manifest, claim), own, certificates)
            except (BundleError, StampError) as error:
                result.faults.append(str(error))
            except OwnmarkError:
                raise
            except (ValueError, LookupError, TypeError) as error:  # signed, but nonsense
                result.faults.append(f"{claim.member('')} cannot be used: {cause(error)}")
    if result.matches:
        result.log10_tries = -max(match.log10_p for match in result.matches)
        result.trusted += [
            f"That the owner did not try about 1e{floor(result.log10_tries)} keys, which is what "
            "forging this result by chance would take.",
            f"That only {manifest.candidates:,} combinations of copy and reading could be tried.",
            "That the copy went to its recipient. The owner holds it too, and could leak it.",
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
    if {draw.copy_id, issue.copy_id} != {claim.copy_id} or draw.recipient != issue.recipient:
        raise BundleError(f"{record} is not the record of copy {claim.copy_id}.")
    patterns = opened.path(f"patterns/{draw.patterns}").read_bytes()
    if hashlib.sha256(patterns).hexdigest() != draw.patterns:
        raise BundleError(f"patterns/{draw.patterns} is not what its name says.")
    return Exhibit(opened, manifest, claim, papers, key, patterns)


def _check_claim(result: Audit, exhibit: Exhibit, own: Own, roots: bytes | None) -> None:
    manifest, claim, issue = exhibit.manifest, exhibit.claim, exhibit.papers.issue
    # The bits follow from the copy's key and the patterns' digest, so no pattern can suit them.
    result.checked.append(
        f"The key is that of copy {claim.copy_id}, and its patterns are recorded."
    )
    # The key must predate the leak, or it could have been chosen to fit.
    _check_date(result, exhibit, roots)
    # The recorded score is only a claim.
    bound = rescore(exhibit, own)
    tested = "The bundle's suspect" if own.suspect is None else suspects.describe(own.suspect)
    if bound > log10(manifest.alpha):
        raise BundleError(f"{tested} does not match copy {claim.copy_id}: log10 p is {bound:.1f}.")
    if own.suspect is None and bound > _ROUNDING * claim.log10_p:
        raise BundleError(
            f"{bundle.MANIFEST} claims a log10 p of {claim.log10_p:.1f}, and it is {bound:.1f}."
        )
    result.matches.append(Match(issue.recipient, claim.copy_id, bound, issue.name))
    result.checked.append(f"{tested} was scored anew against copy {claim.copy_id}.")

    if own.suspect is None and manifest.suspect is None:
        result.trusted.append("That the transcript is what the suspect gave. --suspect asks it.")
    elif own.suspect is None:
        result.trusted.append(
            "That the bundle's suspect is the leak. --suspect tests your own file."
        )
    if own.suspect is None and manifest.original:
        same = sha256_of(exhibit.bundle.path(manifest.original)) == issue.source
        result.trusted.append(
            "That the original, which was subtracted, carries no mark. It is "
            f"{'' if same else 'not '}the file that the copy was made from."
        )
    if SCHEMES[issue.scheme].kind == "image":
        result.trusted.append("That it shows the picture that was marked. Compare them by eye.")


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
