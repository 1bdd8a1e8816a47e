"""256 bits that the key alone can read: a copy's id, a message and a tag, with their code."""

import hmac
import unicodedata
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ownmark.errors import UsageError
from ownmark.keys import Key

ID_BYTES, MESSAGE_BYTES, TAG_BYTES = 8, 20, 4

# A convolutional code of rate 1/4 and constraint length 9, ended by 8 zeros.
_GENERATORS = np.array([0o463, 0o535, 0o733, 0o745])
_MEMORY = 8
_STEPS = 8 * (ID_BYTES + MESSAGE_BYTES + TAG_BYTES) + _MEMORY
CODED_BITS = _STEPS * len(_GENERATORS)


def check_message(message: str) -> None:
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in message):
        raise UsageError("--message is one line of text, with no control characters.")
    if (length := len(message.encode())) > MESSAGE_BYTES:
        raise UsageError(f"--message is {length} bytes of UTF-8, and the most is {MESSAGE_BYTES}.")


@dataclass(frozen=True)
class Payload:
    copy_id: str
    message: str

    def coded(self, key: Key) -> NDArray[np.int8]:
        """CODED_BITS signs. Zeros pad the message, so a reader needs no length."""
        body = bytes.fromhex(self.copy_id) + self.message.encode().ljust(MESSAGE_BYTES, b"\0")
        bits = np.unpackbits(np.frombuffer(body + _tag(key, body), np.uint8))
        registers = np.convolve(bits, 2 ** np.arange(_MEMORY + 1))
        return np.asarray(_outputs()[registers].ravel())

    @classmethod
    def decode(cls, key: Key, scores: NDArray[np.floating]) -> "Payload | None":
        """None unless the tag holds, which a wrong decoding does once in 2^32."""
        decoded = _viterbi(scores)
        body, tag = decoded[:-TAG_BYTES], decoded[-TAG_BYTES:]
        if not hmac.compare_digest(tag, _tag(key, body)):
            return None
        return cls(body[:ID_BYTES].hex(), body[ID_BYTES:].rstrip(b"\0").decode(errors="replace"))


def _tag(key: Key, body: bytes) -> bytes:
    return key.derive("rdwt-tag", body.hex()).stream(TAG_BYTES)


@cache
def _outputs() -> NDArray[np.int8]:
    """The four signs sent for each register, whose lowest bit is the newest."""
    parities = np.bitwise_count(np.arange(2 << _MEMORY)[:, None] & _GENERATORS) % 2
    return np.asarray(1 - 2 * parities.astype(np.int8))


def _viterbi(scores: NDArray[np.floating]) -> bytes:
    states = 1 << _MEMORY
    gains = (scores.reshape(_STEPS, -1) @ _outputs().T).reshape(_STEPS, 2, states)
    totals, oldest = np.where(np.arange(states), -np.inf, 0), np.empty((_STEPS, states), bool)
    for step, gain in enumerate(gains):
        zero, one = totals.repeat(2).reshape(2, states) + gain
        oldest[step], totals = one > zero, np.maximum(zero, one)
    state, bits = 0, []
    for step in reversed(range(_STEPS)):
        bits.append(state & 1)
        state = (state | int(oldest[step, state]) << _MEMORY) >> 1
    return np.packbits(bits[: _MEMORY - 1 : -1]).tobytes()
