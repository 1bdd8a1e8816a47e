"""One finding for a suspect, from the findings on each of its parts under each kind of mark."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ownmark.verifiers.findings import WHOLE, Finding, Match, Tested, Verdict


def in_part(finding: Finding, part: str) -> Finding:
    """Return the finding on a lone picture as one on this part of a larger suspect."""
    return replace(
        finding,
        matches=tuple(replace(each, part=part) for each in finding.matches),
        tested=tuple(replace(each, part=part) for each in finding.tested),
        reason=finding.reason and _about(part, finding.reason),
    )


def combined(blank: Finding, findings: Sequence[Finding], unread: Iterable[Tested]) -> Finding:
    """Name every copy that any part holds, and clear the suspect only if every part is cleared.

    Each bound must already allow for the number of findings.
    """
    tested = _merged([*(each for finding in findings for each in finding.tested), *unread])
    main = min(findings, key=_rank, default=blank)
    strongest: dict[str, Match] = {}
    for match in sorted((m for each in findings for m in each.matches), key=lambda m: m.log10_p):
        strongest.setdefault(match.copy, match)
    alike = (each for each in findings if each.verdict is main.verdict)
    finding = replace(
        main,
        suspect=blank.suspect,
        sha256=blank.sha256,
        matches=tuple(strongest.values()),
        tested=tested,
        notes=tuple(dict.fromkeys(note for each in alike for note in each.notes)),
    )
    doubts = [_about(each.part, each.doubt) for each in tested if each.doubt]
    return finding.doubted(doubts[0]) if doubts and main.verdict is Verdict.NO_MATCH else finding


def _rank(finding: Finding) -> tuple[bool, bool, bool, float]:
    cleared = finding.verdict is Verdict.NO_MATCH
    return not finding.matches, cleared, finding.name is None, finding.log10_p


def _merged(tested: Iterable[Tested]) -> tuple[Tested, ...]:
    parts: dict[str, Tested] = {}
    for each in tested:
        before = parts.get(each.part, each)
        schemes = tuple(dict.fromkeys((*before.schemes, *each.schemes)))
        parts[each.part] = replace(before, schemes=schemes, doubt=before.doubt or each.doubt)
    return tuple(parts.values())


def _about(part: str, sentence: str) -> str:
    return sentence if part == WHOLE else f"{part[:1].upper()}{part[1:]}: {sentence}"
