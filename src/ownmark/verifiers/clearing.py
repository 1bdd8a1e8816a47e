"""The last checks before a suspect of any kind is cleared: was there more to test it against?"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ownmark.verifiers.findings import Finding, Verdict

if TYPE_CHECKING:
    from ownmark.registry.ledger import Ledger


def checked_clearance(
    ledger: "Ledger", finding: Finding, name: str | None, other_keys: Sequence[str]
) -> Finding:
    """`name` is the one asset whose copies were tested, if the user chose one."""
    if finding.matches and other_keys:
        return finding.noted(
            f"Another key ({', '.join(other_keys)}) issues copies on this MLflow too. If it marked "
            "this copy again, the suspect may come from its recipient. Verify with that key too."
        )
    if finding.verdict is not Verdict.NO_MATCH:
        return finding
    if issues := finding.sha256 and ledger.listed(sha256=finding.sha256):
        return finding.doubted(
            f"It is, byte for byte, a copy of {issues[0].name} that was issued, but its mark was "
            "not read. Verify it with no options."
        )
    if other_keys:
        from ownmark.registry.other_keys import other_keys_reason  # It loads MLflow.

        return finding.doubted(other_keys_reason(other_keys))
    return replace(finding, only=name)
