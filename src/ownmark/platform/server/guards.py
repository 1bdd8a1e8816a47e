"""What a request must pass before any of its body is read."""

import base64
import hashlib
import hmac
import time
from collections.abc import Mapping

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_UPLOAD_BYTES = 2 << 30
_MAX_OTHER_BYTES = 1 << 20
_HOOK_SECONDS = 300

_HEADERS = {
    b"content-security-policy": b"default-src 'none'; script-src 'self'; connect-src 'self'; "
    b"style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'; "
    b"base-uri 'none'; form-action 'none'",
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"no-referrer",
    b"cache-control": b"no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._expected = app, f"Bearer {token}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, size = Headers(scope=scope), 0
        api = scope["path"].removeprefix(scope.get("root_path", "")).startswith("/api/")
        most = MAX_UPLOAD_BYTES if api else _MAX_OTHER_BYTES
        too_large = f"The request is past the limit of {most >> 20:,} MiB."

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > most:
                raise HTTPException(413, too_large)
            return message

        async def stamped(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS.items()]
            await send(message)

        app, given = self._app, headers.get("authorization", "").encode("latin-1")
        if api and not hmac.compare_digest(given, self._expected):
            detail = "Send the token in the vault's file `token`, as Authorization: Bearer TOKEN."
            app = JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        elif int(headers.get("content-length", "0")) > most:
            app = JSONResponse({"detail": too_large}, 413)
        await app(scope, counted, stamped)


def hook_secret(token: str) -> str:
    """It may be stored in MLflow, and does not give the token away."""
    return hmac.new(token.encode(), b"webhook", hashlib.sha256).hexdigest()


def hook_is_signed(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
    delivery, sent = (headers.get(f"x-mlflow-{each}", "") for each in ("delivery-id", "timestamp"))
    digest = hmac.digest(secret.encode(), f"{delivery}.{sent}.".encode() + body, "sha256")
    given = headers.get("x-mlflow-signature", "").encode("latin-1")
    signed = hmac.compare_digest(given, b"v1," + base64.b64encode(digest))
    return signed and abs(time.time() - int(sent)) < _HOOK_SECONDS
