"""What an endpoint has answered, so that an interrupted run asks nothing twice."""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path

_KEPT_SECONDS = 7 * 24 * 3600  # by then it may serve another model


class Journal:
    """A line for each reply, under the digest of its request. It holds no pattern and no header."""

    def __init__(self, folder: Path | None, url: str) -> None:
        self._path = folder and folder / f"{hashlib.sha256(url.encode()).hexdigest()}.jsonl"
        self._earlier: dict[str, tuple[int, str]] = {}
        self.reused = 0  # inputs
        if self._path and self._path.exists():
            for line in self._path.read_text().splitlines():
                with suppress(ValueError):  # a kill cuts a line short
                    request, when, status, body = json.loads(line)
                    if time.time() - when < _KEPT_SECONDS:
                        self._earlier[request] = status, body

    def find(self, request: str) -> tuple[int, str] | None:
        return self._earlier.get(request)

    def keep(self, request: str, status: int, body: str) -> None:
        if self._path:
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            with open(
                self._path, "a", opener=lambda name, flags: os.open(name, flags, 0o600)
            ) as file:
                file.write(f"\n{json.dumps([request, time.time(), status, body])}")

    def forget(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)
