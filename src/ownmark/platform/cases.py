"""Turn a finding into an evidence bundle, and record what that discloses."""

import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from math import log10
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ownmark.errors import BundleError, DataError
from ownmark.media.files import sha256_of
from ownmark.media.sources import Item
from ownmark.platform.home import Home
from ownmark.platform.marking.outputs import check_free, publish
from ownmark.registry.draws import SHARED, unseal
from ownmark.registry.ledger import Ledger
from ownmark.registry.records import Disclosure, Draw, Issue, Patterns, Stamp
from ownmark.schemes import SCHEMES
from ownmark.schemes.trigger.patterns import PatternSet
from ownmark.significance import DEFAULT_ALPHA
from ownmark.verifiers.evidence import bundle
from ownmark.verifiers.evidence.auditing import audit
from ownmark.verifiers.evidence.bundle import Claim, Manifest, Papers
from ownmark.verifiers.findings import Evidence, Finding


@dataclass(frozen=True)
class Case:
    """What a bundle needs beside the ledger."""

    home: Home
    report: str
    suspect: Path | Item | NDArray[Any] | None = None
    original: tuple[Path | Item, int] | None = None  # with its step
    transcripts: Mapping[str, bytes] = field(default_factory=dict)  # these two are by copy
    pages: Mapping[str, Sequence[int]] = field(default_factory=dict)
    password: str | None = field(default=None, repr=False)

    def save(self, finding: Finding, place: str | os.PathLike[str], force: bool) -> Evidence:
        with ExitStack() as stack:

            def here(file: Any) -> Any:
                return stack.enter_context(file.fetched()).path if isinstance(file, Item) else file

            original = self.original and (here(self.original[0]), self.original[1])
            local = replace(self, suspect=here(self.suspect), original=original)
            return local._save(finding, place, force)

    def _save(self, finding: Finding, place: str | os.PathLike[str], force: bool) -> Evidence:
        path = os.path.expanduser(place)  # noqa: PTH111 (it may be a URL)
        check_free(path, self.suspect if isinstance(self.suspect, Path) else Path(), force)
        key, ledger = self.home.key(), self.home.ledger()
        claims = [Claim(copy_id=match.copy, log10_p=match.log10_p) for match in finding.matches]
        members: dict[str, bytes | Path] = {"report.html": self.report.encode()}
        shown = {each.copy_id: self._add_copy(members, ledger, each) for each in claims}
        stated = {k: v for k, v in finding.to_dict().items() if "report" not in k}
        manifest = Manifest(
            owner=key.public.raw.hex(),
            made=datetime.now(UTC).replace(microsecond=0),
            alpha=finding.alpha,
            candidates=int(finding.scores["candidates"]),
            claims=claims,
            finding=stated,
            suspect=self._add_suspect(members, finding),
            original=_add(members, "original", self.original[0]) if self.original else None,
            step=self.original[1] if self.original else 1,
        )
        with TemporaryDirectory() as scratch:
            staged = Path(scratch, "evidence.zip")
            bundle.write(staged, key, manifest, members)
            result = audit(staged, alpha=finding.alpha, password=self.password)
            if not result.valid:
                raise BundleError(f"The evidence would fail its audit. {' '.join(result.faults)}")
            new = [copy for copy in shown if not ledger.count(Disclosure, copy_id=copy)]
            if new:
                ledger.append(key, [Disclosure(**shown[c].subject(), copy_id=c) for c in new])
            staged.chmod(0o600)
            publish(path, staged, force)
        secret = {each for each in shown.values() if SCHEMES[each.scheme].kind != "document"}
        others = len(set().union(*(_sharing(ledger, each) for each in secret)) - shown.keys())
        shows = others, bool(secret), bool(self.original)
        return Evidence(path, key.public.fingerprint, *shows, self._caution(finding))

    def _caution(self, finding: Finding) -> str | None:
        if max(match.log10_p for match in finding.matches) > log10(DEFAULT_ALPHA):
            return f"It is too weak for an audit at the usual alpha of {DEFAULT_ALPHA:g}."
        if self.transcripts:
            return "It has only your record of the answers. An auditor needs the model: --suspect."
        return None

    def _add_copy(self, members: dict[str, bytes | Path], ledger: Ledger, claim: Claim) -> Patterns:
        key, draw = self.home.key(), ledger.find(Draw, copy_id=claim.copy_id)[0]
        where = {"name": draw.name, "source": draw.source}
        stamp = next((s for s in ledger.find(Stamp, **where) if s.nonce == draw.nonce), None)
        papers = Papers(draw=draw, issue=ledger.find(Issue, copy_id=claim.copy_id)[0], stamp=stamp)
        patterns = next(
            p for p in ledger.find(Patterns, name=draw.name) if p.digest == draw.patterns
        )
        members[claim.member("record.json")] = papers.model_dump_json(indent=1).encode()
        members[claim.member("key")] = draw.key(key).secret.hex().encode()
        members[f"patterns/{patterns.digest}"] = content = unseal(key, ledger, patterns)
        if stamp:
            members[claim.member("seed")] = draw.seed(key).secret.hex().encode()
        if transcript := self.transcripts.get(claim.copy_id):
            members[claim.member("transcript.json")] = transcript
            parts = PatternSet.from_bytes(content).header.parts
            if digest := parts.get(json.loads(transcript)["layer"]):  # the others stay secret
                members[f"patterns/{digest}"] = unseal(key, ledger, patterns, digest)
        if pages := self.pages.get(claim.copy_id):
            from ownmark.schemes.font import record

            manifest = record.unpacked(record.Manifest, content)
            index = record.unpacked(record.Index, unseal(key, ledger, patterns, manifest.index))
            layout = record.unpacked(record.Layout, unseal(key, ledger, patterns, manifest.layout))
            members[claim.member("pages")] = record.packed(*record.extract(index, layout, pages))
        return patterns

    def _add_suspect(self, members: dict[str, bytes | Path], finding: Finding) -> str | None:
        if isinstance(self.suspect, np.ndarray):
            np.save(file := io.BytesIO(), self.suspect)
            members["suspect.npy"] = file.getvalue()
            return "suspect.npy"
        assert not isinstance(self.suspect, Item)
        if self.suspect and not (
            self.suspect.is_file() and sha256_of(self.suspect) == finding.sha256
        ):
            raise DataError(
                f"{finding.suspect} has changed since it was verified. Verify it again."
            )
        return _add(members, "suspect", self.suspect) if self.suspect else None


def _add(members: dict[str, bytes | Path], stem: str, path: Path | Item) -> str:
    assert isinstance(path, Path)
    suffix = path.suffix.lower()
    name = stem + (suffix if re.fullmatch(r"\.[a-z0-9]+", suffix) and suffix != ".npy" else "")
    members[name] = path
    return name


def _sharing(ledger: Ledger, patterns: Patterns) -> set[str]:
    """The issued copies that were made with these patterns."""
    source = None if patterns.source == SHARED else patterns.source
    issues = ledger.listed(name=patterns.name, source=source, recipient=patterns.recipient)
    kind = SCHEMES[patterns.scheme].kind
    alike = (each for each in issues if SCHEMES[each.scheme].kind == kind)
    return {each.copy_id for each in alike if each.generation == patterns.generation}
