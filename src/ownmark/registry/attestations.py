"""The owner's signed word on what one model version's files were found to be.

It rides in a tag. Anyone may write that tag, and nobody else can make it verify.
"""

import base64
import hashlib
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
    sha256: str
    verdict: Literal["match", "no-match", "inconclusive"]
    copies: tuple[str, ...]
    reason: str | None
    run_id: str
    to_mark: bool  # whether the policy asked for copies of it, when it was checked

    def signed(self, key: Key) -> str:
        body = self.model_dump_json().encode()
        return base64.b64encode(key.sign(_SIGNED_AS + body) + body).decode()

    @classmethod
    def of(cls, version: ModelVersion, owner: PublicKey) -> "Attestation | None":
        """None unless the owner made it for this very version."""
        try:
            content = base64.b64decode(version.tags.get(TAG, ""))
            signature, body = content[:_SIGNATURE_BYTES], content[_SIGNATURE_BYTES:]
            if not owner.signed(_SIGNED_AS + body, signature):
                return None
            attestation = cls.model_validate_json(body)
        except ValueError:
            return None
        return attestation if attestation.version == identity(version) else None


def identity(version: ModelVersion) -> str:
    """It outlives a rename, but not a copy, nor a deletion after which the numbers start again."""
    facts = f"{version.version} {version.creation_timestamp} {version.source}"
    return hashlib.sha256(facts.encode()).hexdigest()[:32]
