"""The owner's signed word on what one model version's files were found to be.

It rides in a tag. Anyone may write that tag, and nobody else can make it verify.
"""

import base64
import hashlib
from collections.abc import Callable, Sequence
from typing import Literal

from mlflow.entities.model_registry import ModelVersion
from pydantic import BaseModel

from ownmark.keys import Key, PublicKey

TAG = "ownmark.attestation"
_SIGNED_AS = b"ownmark attestation\n"
_SIGNATURE_BYTES = 64


class Attestation(BaseModel, frozen=True):
    format: Literal[1] = 1
    version: str  # its identity
    sha256: str  # empty if the check ran out of time
    verdict: Literal["match", "no-match", "inconclusive"]
    copies: tuple[str, ...]
    reason: str | None
    run_id: str
    to_mark: bool  # whether the policy asked for copies of it, when it was checked
    other_keys: bool = False  # whether it was left inconclusive while other keys had copies
    other_inputs: bool = False  # whether its signature fits no marked model

    def signed(self, key: Key) -> str:
        body = self.model_dump_json().encode()
        return base64.b64encode(key.sign(_SIGNED_AS + body) + body).decode()

    @classmethod
    def of(cls, version: ModelVersion, owner: PublicKey) -> "Attestation | None":
        """None unless the owner made it for this very version."""
        for name in (f"{prefix_of(owner)}attestation", TAG):
            if found := cls.verified(version.tags.get(name, ""), version, owner):
                return found
        return None

    @classmethod
    def verified(cls, tag: str, version: ModelVersion, owner: PublicKey) -> "Attestation | None":
        if not (claimed := cls.claimed(tag, version)):
            return None
        content = base64.b64decode(tag)
        signature, body = content[:_SIGNATURE_BYTES], content[_SIGNATURE_BYTES:]
        return claimed if owner.signed(_SIGNED_AS + body, signature) else None

    @classmethod
    def claimed(cls, tag: str, version: ModelVersion) -> "Attestation | None":
        """What a tag says of this very version, whoever wrote it."""
        try:
            attestation = cls.model_validate_json(base64.b64decode(tag)[_SIGNATURE_BYTES:])
        except ValueError:
            return None
        return attestation if attestation.version == identity(version) else None


def current(
    version: ModelVersion, owner: PublicKey, other_keys: Callable[[], Sequence[str]]
) -> Attestation | None:
    """The owner's attestation, unless the other keys that left it inconclusive no longer count."""
    seen = Attestation.of(version, owner)
    return None if seen and seen.other_keys and not other_keys() else seen


def prefix_of(owner: PublicKey) -> str:
    """The start of the tag names that only this key uses."""
    return f"ownmark.{owner.fingerprint}."


def identity(version: ModelVersion) -> str:
    """It outlives a rename, but not a copy, nor a deletion after which the numbers start again."""
    facts = f"{version.version} {version.creation_timestamp} {version.source}"
    return hashlib.sha256(facts.encode()).hexdigest()[:32]
