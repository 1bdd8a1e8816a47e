"""Keys, and all that is drawn from them.

A mark must read years later, so every keyed value comes from HKDF-SHA256 and SHAKE-256, never
from a library's sampler.
"""

import hashlib
import json
import os
from dataclasses import dataclass, field

import numpy as np
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

from ownmark.errors import LedgerError

KEY_BYTES = 32
_NONCE_BYTES = 12


@dataclass(frozen=True)
class Key:
    secret: bytes = field(repr=False)

    @classmethod
    def generate(cls) -> "Key":
        return cls(os.urandom(KEY_BYTES))

    def derive(self, *context: str | int | None) -> "Key":
        """A key for one purpose. It reveals neither this key nor any other derived from it."""
        info = json.dumps(["ownmark", *context], separators=(",", ":")).encode()
        return Key(HKDF(SHA256(), KEY_BYTES, salt=None, info=info).derive(self.secret))

    def stream(self, length: int) -> bytes:
        return hashlib.shake_256(self.secret).digest(length)

    def integers(self, bound: int, count: int) -> NDArray[np.int64]:
        """Independent and exactly uniform below `bound`: words that would bias are skipped."""
        limit = 2**32 - 2**32 % bound
        length = count
        while True:
            words = np.frombuffer(self.stream(4 * length), ">u4").astype(np.int64)
            fair = words[words < limit]
            if len(fair) >= count:
                return fair[:count] % bound
            length *= 2

    def normal(self, *shape: int) -> NDArray[np.float64]:
        """Standard normal values, by the Box-Muller transform."""
        radius, turn = (self.integers(2**32, 2 * int(np.prod(shape))).reshape(2, -1) + 0.5) / 2**32
        return np.reshape(np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * turn), shape)

    def seal(self, plain: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher().encrypt(nonce, plain, None)

    def unseal(self, sealed: bytes) -> bytes:
        try:
            return self._cipher().decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError) as error:
            raise LedgerError(
                "A sealed ledger file was altered, or is another key's. "
                "Restore the store's artifacts from a backup."
            ) from error

    def sign(self, message: bytes) -> bytes:
        return self._signer().sign(message)

    @property
    def public(self) -> "PublicKey":
        return PublicKey(self._signer().public_key().public_bytes_raw())

    def _cipher(self) -> AESGCM:
        return AESGCM(self.derive("sealing").secret)

    def _signer(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(self.derive("signing").secret)


@dataclass(frozen=True)
class PublicKey:
    raw: bytes

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.raw).hexdigest()[:32]

    def signed(self, message: bytes, signature: bytes) -> bool:
        try:
            Ed25519PublicKey.from_public_bytes(self.raw).verify(signature, message)
        except InvalidSignature:
            return False
        return True
