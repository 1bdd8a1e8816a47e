"""RFC 3161 timestamps, which date a claim.

The authority signs a commitment to each copy's seed. The copy's key then derives from that seed
and from what the authority signed, so its bits cannot have existed earlier or been swapped later.
"""

import hashlib
import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from ownmark.errors import StampError, cause
from ownmark.keys import Key, PublicKey
from ownmark.media.urls import is_endpoint, redacted
from ownmark.registry.records import Draw

_MAX_REPLY_BYTES = 1 << 20
_GRANTED = (0, 1)


def leaf(seed: Key, draw: Draw) -> str:
    """It binds the seed to its recipient, and reveals neither."""
    return seed.derive("leaf", draw.recipient, draw.message).stream(32).hex()


def commitment(owner: PublicKey, draw: Draw, leaves: Sequence[str]) -> bytes:
    subject = [draw.name, draw.generation, draw.scheme, draw.source, draw.patterns]
    return json.dumps(["ownmark commitment", owner.raw.hex(), *subject, list(leaves)]).encode()


def request(url: str, message: bytes) -> bytes:
    """The authority's reply, in DER. Only the message's hash is sent."""
    import httpx
    from rfc3161_client import TimestampRequestBuilder

    name = f"The timestamp authority {redacted(url)}"
    if not is_endpoint(url):
        raise StampError(f"--tsa {redacted(url)} is not an http or https URL.")
    asked = TimestampRequestBuilder().data(message).cert_request(cert_request=True).build()
    headers, reply = {"Content-Type": "application/timestamp-query"}, b""
    try:
        with httpx.stream(
            "POST", url, content=asked.as_bytes(), headers=headers, timeout=30
        ) as got:
            if not got.is_success:
                raise StampError(f"{name} answered HTTP {got.status_code}. No copy was made.")
            reply = next(got.iter_bytes(_MAX_REPLY_BYTES), b"")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise StampError(f"{name} cannot be reached: {cause(error)}. No copy was made.") from error
    if _signed_part(reply, message, name).nonce != asked.nonce:
        raise StampError(f"{name} answered another request than ours.")
    return reply


def nonce_of(reply: bytes, message: bytes) -> str:
    return hashlib.sha256(_signed_part(reply, message, "The timestamp").as_bytes()).hexdigest()


def time_of(reply: bytes, message: bytes) -> datetime:
    stamped: datetime = _signed_part(reply, message, "The timestamp").gen_time
    return stamped


def check(reply: bytes, message: bytes, roots: bytes) -> None:
    """`roots` are certificates in PEM."""
    from cryptography import x509
    from rfc3161_client import VerificationError, VerifierBuilder, decode_timestamp_response

    try:
        trusted = x509.load_pem_x509_certificates(roots)
        verifier = VerifierBuilder(roots=trusted).build()
        verifier.verify_message(decode_timestamp_response(reply), message)
    except (VerificationError, ValueError) as error:
        raise StampError(
            f"The timestamp does not hold under these roots: {cause(error)}"
        ) from error


def _signed_part(reply: bytes, message: bytes, name: str) -> Any:
    from rfc3161_client import decode_timestamp_response

    try:
        response = decode_timestamp_response(reply)
        if response.status not in _GRANTED:
            raise StampError(f"{name} refused: {' '.join(response.status_string)[:200]}")
        signed = response.tst_info
    except ValueError as error:
        raise StampError(f"{name} gave no RFC 3161 token.") from error
    hashes = (hashlib.sha512(message).digest(), hashlib.sha256(message).digest())
    if signed.message_imprint.message not in hashes:
        raise StampError(f"{name} is for another commitment.")
    return signed
