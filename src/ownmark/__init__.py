"""Is this model, image or document ours, and whose copy leaked?

vault = ownmark.Vault.open()
copies = vault.mark(model, to=["clinic-a"], name="cxr", data=(x, y))
vault.verify("suspect.onnx").matches[0].recipient
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ownmark.errors import OwnmarkError

if TYPE_CHECKING:
    from ownmark.platform.copies import Copy, IncompleteError
    from ownmark.platform.training import Trained
    from ownmark.platform.vault import Vault
    from ownmark.verifiers.evidence.auditing import Audit, audit
    from ownmark.verifiers.findings import Evidence, Finding, Match, Verdict

__all__ = [
    "Audit",
    "Copy",
    "Evidence",
    "Finding",
    "IncompleteError",
    "Match",
    "OwnmarkError",
    "Trained",
    "Vault",
    "Verdict",
    "audit",
]

# Loaded on first use, so that importing the package costs nothing.
_HOMES = {
    "Audit": "verifiers.evidence.auditing",
    "audit": "verifiers.evidence.auditing",
    "Evidence": "verifiers.findings",
    "Copy": "platform.copies",
    "Finding": "verifiers.findings",
    "IncompleteError": "platform.copies",
    "Match": "verifiers.findings",
    "Trained": "platform.training",
    "Vault": "platform.vault",
    "Verdict": "verifiers.findings",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ownmark' has no attribute {name!r}")
    return getattr(import_module(f"ownmark.{_HOMES[name]}"), name)
