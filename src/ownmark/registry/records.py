"""What the ledger holds. A record is never changed, only followed by another."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ownmark.keys import Key


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


class _Record(BaseModel, frozen=True):
    name: str
    generation: int
    source: str  # the digest of what was marked
    scheme: str
    format: int  # the scheme's format version

    def subject(self) -> dict[str, Any]:
        """The fields that a record following this one repeats."""
        return self.model_dump(include=set(_Record.model_fields))


class _Sealed(_Record, frozen=True):
    """Its content is a sealed file of the same entry."""

    digest: str

    def key(self, vault_key: Key) -> Key:
        return pattern_key(vault_key, self.name, self.generation)


class Patterns(_Sealed, frozen=True):
    """What all copies of one model or document share, or all images of one name."""

    kind: Literal["patterns"] = "patterns"
    recipient: str | None = None  # whose alone they are, where a copy would show them


class Original(_Sealed, frozen=True):
    """An image that was marked. The content is its thumbnail."""

    kind: Literal["original"] = "original"
    step: int  # its pixels to one of the pattern's
    unmarked: bool  # whether it was searched for an earlier mark, and held none


class Decoder(_Sealed, frozen=True):
    """The blind reader's decoder, as tuned on the owner's scans."""

    kind: Literal["decoder"] = "decoder"
    seen: tuple[str, ...]  # the copies whose bits it was trained on


class Draw(_Record, frozen=True):
    """One copy's test bits, fixed before embedding. It counts in every bound, issued or not."""

    kind: Literal["draw"] = "draw"
    copy_id: str = ""
    recipient: str
    message: str | None = None
    nonce: str | None = None
    patterns: str

    def key(self, vault_key: Key) -> Key:
        if self.nonce is None:
            return vault_key.derive("copy", *self._context, None)
        return self.stamped(self.seed(vault_key), self.nonce)

    def seed(self, vault_key: Key) -> Key:
        """What a timestamp commits to. An auditor can follow it to the key without the vault's."""
        return vault_key.derive("seed", *self._context)

    @staticmethod
    def stamped(seed: Key, nonce: str) -> Key:
        return seed.derive("stamped", nonce)

    @staticmethod
    def id_of(copy_key: Key) -> str:
        return copy_key.derive("id").stream(8).hex()

    def identified(self, vault_key: Key) -> "Draw":
        return self.model_copy(update={"copy_id": self.id_of(self.key(vault_key))})

    @property
    def _context(self) -> tuple[str | int | None, ...]:
        return self.name, self.generation, self.source, self.recipient, self.message


class Stamp(_Record, frozen=True):
    """An authority's timestamp on the draws that have its nonce."""

    kind: Literal["stamp"] = "stamp"
    nonce: str
    reply: str  # DER, in base64
    leaves: tuple[str, ...]


class Disclosure(_Record, frozen=True):
    """A copy's key and its patterns have left the vault, in an evidence bundle."""

    kind: Literal["disclosure"] = "disclosure"
    copy_id: str
    disclosed: datetime = Field(default_factory=_now)


class Issue(_Record, frozen=True):
    """A copy that read back and was about to be handed over."""

    kind: Literal["issue"] = "issue"
    copy_id: str
    recipient: str
    origin: str  # where the source was
    origin_sha256: str | None
    output: str
    sha256: str
    quality: dict[str, float]
    run_id: str
    issued: datetime = Field(default_factory=_now)


class Derivation(_Record, frozen=True):
    """The source holds the mark of this earlier copy, and was marked again on purpose."""

    kind: Literal["derivation"] = "derivation"
    copy_id: str


class Refusal(_Record, frozen=True):
    kind: Literal["refusal"] = "refusal"
    copy_id: str
    recipient: str
    reason: str


Sealed = Patterns | Original | Decoder
Record = Annotated[
    Sealed | Draw | Stamp | Disclosure | Issue | Derivation | Refusal, Field(discriminator="kind")
]


class Entry(BaseModel, frozen=True):
    """Records written at once under one signature. Its parents make a gap show."""

    format: Literal[1] = 1
    parents: tuple[str, ...]
    records: tuple[Record, ...]


def pattern_key(vault_key: Key, name: str, generation: int) -> Key:
    return vault_key.derive("patterns", name, generation)
