"""A model behind MLflow's scoring protocol: POST {"inputs": batch}, get {"predictions": ...}."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx
import numpy as np

from ownmark.errors import InputRejectedError, QueryError, cause
from ownmark.media.classifier import Classifier
from ownmark.media.inputs import Batch
from ownmark.media.urls import redacted

MAX_ANSWER_BYTES = 32 << 20
_TIMEOUT = httpx.Timeout(60, connect=10)
_BUSY = (429, 502, 503, 504)
_PAUSES = (0, 0.5, 2)
_BAD_INPUT = (400, 413, 422, 500)


@contextmanager
def connect(url: str) -> Iterator[Classifier]:
    name = redacted(url)
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise QueryError(f"{name} is not a valid URL.") from error
    if address.path == "/":
        address = address.copy_with(path="/invocations")

    with httpx.Client(timeout=_TIMEOUT) as client:

        def predict(batch: Batch) -> Any:
            request = {"inputs": batch.astype(np.float64).round(6).tolist()}
            for pause in _PAUSES:
                time.sleep(pause)
                status, body = _post(client, address, request, name)
                if status not in _BUSY:
                    break
            return _predictions(status, body, name)

        yield Classifier(name, predict, remote=True)


def _post(client: httpx.Client, url: httpx.URL, request: object, name: str) -> tuple[int, bytes]:
    body = bytearray()
    try:
        with client.stream("POST", url, json=request) as response:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_ANSWER_BYTES:
                    raise QueryError(
                        f"{name} answered with more than {MAX_ANSWER_BYTES >> 20} MiB, "
                        "which no classifier needs."
                    )
    except httpx.HTTPError as error:
        raise QueryError(f"{name} cannot be reached: {cause(error)}.") from error
    return response.status_code, bytes(body)


def _predictions(status: int, body: bytes, name: str) -> Any:
    if status in _BAD_INPUT:
        raise InputRejectedError(f"HTTP {status}: {body[-240:].decode(errors='replace')!r}")
    if status != 200:
        raise QueryError(f"{name} answered HTTP {status} {httpx.codes.get_reason_phrase(status)}.")
    try:
        answer = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise QueryError(f"{name} did not answer in JSON. Is it a model's endpoint?") from error
    return answer.get("predictions", answer) if isinstance(answer, dict) else answer
