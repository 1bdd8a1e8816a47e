"""Ask an endpoint within its limits and the user's."""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from ownmark import progress
from ownmark.errors import BudgetError, InputRejectedError, ModelError, QueryError, cause
from ownmark.media.classifier import Classifier
from ownmark.media.inputs import Batch
from ownmark.media.urls import redacted
from ownmark.verifiers.endpoints import Asking, protocols, screening
from ownmark.verifiers.endpoints.journal import Journal

MAX_ANSWER_BYTES = 32 << 20
MAX_WAIT_SECONDS = 300
_TIMEOUT = httpx.Timeout(60, connect=10)
_BUSY = (429, 502, 503, 504)
_PAUSES = (0.5, 2)  # before asking again, where it does not say how long
_MOST_TRIES = 8  # where it does
_BAD_INPUT = (400, 413, 415, 422, 500)
_RESUME = "Run it again to go on from here."


@contextmanager
def connect(url: str, asking: Asking) -> Iterator["Endpoint"]:
    """The journal outlives only a run that was cut short."""
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise QueryError(f"{redacted(url)} is not a valid URL.") from error
    with httpx.Client(timeout=_TIMEOUT, headers=(headers := asking.header_values())) as client:
        endpoint = Endpoint(client, address, asking, list(headers.values()))
        try:
            yield endpoint
        except ModelError:
            endpoint.journal.forget()
            raise
        if not endpoint.cut_short:
            endpoint.journal.forget()


class Endpoint:
    def __init__(
        self, client: httpx.Client, url: httpx.URL, asking: Asking, secrets: list[str]
    ) -> None:
        self._client, self._asking, self._secrets = client, asking, secrets
        self._name, self._due, self._sent, self._answered = redacted(str(url)), 0.0, 0, False
        self._screen(url)
        self._protocol = protocols.choose(url, asking, self._metadata)
        self.journal, self.cut_short = Journal(asking.journals, str(url)), False

    def classifier(self) -> Classifier:
        protocol = self._protocol
        return Classifier(
            self._name,
            self._predict,
            protocol.shape,
            True,
            takes_files=protocol.takes_files,
            single=protocol.single,
        )

    def _screen(self, url: httpx.URL) -> None:
        screening.refuse_by_name(url)
        if url.path.endswith("/invocations"):
            return
        asking = self._asking
        described = any(
            each is not None for each in (asking.protocol, asking.request, asking.upload)
        )
        with self._reaching(), self._client.stream("GET", url) as response:
            screening.refuse_by_reply(url, response, described)
        self._due = time.monotonic() + 1 / (asking.rate or float("inf"))

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise QueryError(f"{self._name} cannot be reached: {cause(error)}.") from error

    def _predict(self, batch: Batch) -> Any:
        self.cut_short = True
        request = self._protocol.request(batch)
        digest = hashlib.sha256(repr(request).encode()).hexdigest()
        if earlier := self.journal.find(digest):
            self.journal.reused += len(batch) * (earlier[0] == 200)
        elif (most := self._asking.max_queries) and self._sent + len(batch) > most:
            raise BudgetError(f"The next {len(batch)} would pass --max-queries {most}. {_RESUME}")
        else:
            self._sent += len(batch)
        status, body = earlier or self._patiently("POST", self._protocol.url, request)
        if status in _BAD_INPUT and not (self._answered or earlier or status == 500):
            self.journal.keep(digest, status, body[-240:])  # a form that it does not take
        answers = self._protocol.answers(self._parsed(status, body))
        if not earlier:
            self.journal.keep(digest, status, body)
        self._answered, self.cut_short = True, False
        return answers

    def _metadata(self, url: httpx.URL) -> Any:
        status, body = self._patiently("GET", url, {})
        return self._parsed(status, body) if status in (200, 401, 403) else None

    def _patiently(
        self, method: str, url: httpx.URL, request: protocols.Request
    ) -> tuple[int, str]:
        pauses = iter(_PAUSES)
        for _ in range(_MOST_TRIES):
            time.sleep(max(self._due - time.monotonic(), 0))
            status, body, told = self._send(method, url, request)
            self._due = time.monotonic() + 1 / (self._asking.rate or float("inf"))
            if (
                status not in _BUSY
                or (pause := next(pauses, None) if told is None else told) is None
            ):
                break
            if pause > MAX_WAIT_SECONDS:
                raise BudgetError(f"{self._name} asks for a wait of {pause:.0f} seconds. {_RESUME}")
            if pause > 5:
                progress.note(f"{self._name} asks for a wait of {pause:.0f} seconds.")
            self._due = max(self._due, time.monotonic() + pause)
        return status, body

    def _send(
        self, method: str, url: httpx.URL, request: protocols.Request
    ) -> tuple[int, str, float | None]:
        body = bytearray()
        with self._reaching(), self._client.stream(method, url, **request) as response:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_ANSWER_BYTES:
                    raise QueryError(
                        f"{self._name} answered with more than {MAX_ANSWER_BYTES >> 20} MiB, "
                        "which no classifier needs."
                    )
        text = body.decode(errors="replace")
        for word in (each for secret in self._secrets for each in secret.split()[-1:]):
            # An error may echo the request, and a short word may be part of an answer.
            text = text.replace(word, "...") if len(word) > 7 or not response.is_success else text
        return response.status_code, text, _seconds(response.headers.get("Retry-After", ""))

    def _parsed(self, status: int, body: str) -> Any:
        if status in _BAD_INPUT:
            raise InputRejectedError(f"HTTP {status}: {body[-240:]!r}")
        if status != 200:
            advice = " Give it its credentials with --header." * (status in (401, 403))
            phrase = httpx.codes.get_reason_phrase(status)
            raise QueryError(f"{self._name} answered HTTP {status} {phrase}.{advice}")
        try:
            return json.loads(body)
        except (ValueError, RecursionError) as error:
            page = ", but with an HTML page" * body.lstrip().startswith("<")
            raise QueryError(
                f"{self._name} did not answer in JSON{page}. Is it a model's endpoint?"
            ) from error


def _seconds(retry_after: str) -> float | None:
    """It is a count of seconds, or a date."""
    with suppress(ValueError):
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return None
