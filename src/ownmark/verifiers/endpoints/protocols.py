"""How a batch is put into a request, and where the answers are in the reply."""

import base64
import io
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import httpx
import numpy as np
from PIL import Image

from ownmark.errors import QueryError, UsageError, cause
from ownmark.media.images import as_bytes
from ownmark.media.inputs import Batch, Shape, is_frame, rows_of
from ownmark.verifiers.endpoints import Asking

Request = dict[str, Any]
"""Keyword arguments for httpx."""

_V2_TYPES = {"f": "FP64", "i": "INT64", "u": "INT64", "b": "BOOL", "U": "BYTES"}
_PLACEHOLDER = re.compile(r'"\$(batch|input)"|\$(base64)')


@dataclass(frozen=True)
class Protocol:
    url: httpx.URL
    request: Callable[[Batch], Request]
    answers: Callable[[Any], Any]
    shape: Shape | None = None
    takes_files: bool = False
    single: bool = False  # whether it takes one input at a time


def choose(url: httpx.URL, asking: Asking, get: Callable[[httpx.URL], Any]) -> Protocol:
    """`get` fetches JSON, or None."""

    def answers(reply: Any) -> Any:
        if asking.answer is not None:
            return _follow(reply, asking.answer)
        return reply.get("predictions", reply) if isinstance(reply, dict) else reply

    def one(reply: Any) -> Any:
        found = answers(reply)
        return found if isinstance(found, list) and len(found) == 1 else [found]

    if asking.upload is not None:
        return Protocol(url, lambda batch: _upload(batch, asking.upload), one, None, True, True)
    if asking.request is not None:
        kinds = _placeholders(asking.request)
        template = asking.request
        single = "batch" not in kinds
        return Protocol(
            url,
            lambda batch: {"json": _filled(template, batch)},
            one if single else answers,
            takes_files="base64" in kinds,
            single=single,
        )
    protocol = asking.protocol or (
        "v2" if "/v2/models/" in url.path else "tf-serving" if "/v1/models/" in url.path else None
    )
    if protocol == "v2":
        return _v2(url.copy_with(path=url.path.removesuffix("/").removesuffix("/infer")), get)
    if protocol == "tf-serving":
        url = url if ":" in url.path else url.copy_with(path=f"{url.path.rstrip('/')}:predict")
        return Protocol(url, lambda batch: {"json": {"instances": _listed(batch)}}, answers)

    def scoring(batch: Batch) -> Request:
        return {"json": {"dataframe_records" if is_frame(batch) else "inputs": _listed(batch)}}

    return Protocol(
        url.copy_with(path="/invocations") if url.path == "/" else url, scoring, answers
    )


def _listed(batch: Batch) -> list[Any]:
    """Nested lists, or a record for each row."""
    return list(_written(batch).to_dict("records") if is_frame(batch) else _rounded(batch).tolist())


def _written(frame: Any) -> Any:
    """JSON has no dates."""
    return frame.astype(dict.fromkeys(frame.select_dtypes("datetime"), str))


def _rounded(batch: Batch) -> Any:
    """Pixels need few digits, and a table's cells all of theirs."""
    values = batch.astype(np.float64)
    return values.round(6) if batch.ndim > 2 else values


def _png(batch: Batch) -> bytes:
    pixels = as_bytes(batch[0])
    Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(
        file := io.BytesIO(), "PNG"
    )
    return file.getvalue()


def _upload(batch: Batch, field: str | None) -> Request:
    if field == "-":
        return {"content": _png(batch), "headers": {"Content-Type": "image/png"}}
    return {"files": {field: ("image.png", _png(batch), "image/png")}}


def _placeholders(template: str) -> set[str]:
    try:
        json.loads(template)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--request is not JSON: {cause(error)}") from error
    if len(kinds := {each[1] or each[2] for each in _PLACEHOLDER.finditer(template)}) != 1:
        raise UsageError(
            '--request needs one of "$batch", "$input" and "$base64" where the input goes, as in '
            """'{"rows": "$batch"}'. In a shell, put it in single quotes."""
        )
    return kinds


def _filled(template: str, batch: Batch) -> Any:
    def value(found: re.Match[str]) -> str:
        if found[2]:
            return base64.b64encode(_png(batch)).decode()
        return json.dumps(_listed(batch) if found[1] == "batch" else _listed(batch)[0])

    return json.loads(_PLACEHOLDER.sub(value, template))


def _follow(reply: Any, path: str) -> Any:
    """Each step is a key, a place in a list, or * for all of a list."""
    step, _, rest = path.partition(".")
    try:
        if step == "*":
            return [_follow(each, rest) for each in reply]
        return (
            _follow(reply[int(step) if isinstance(reply, list) else step], rest) if step else reply
        )
    except (LookupError, TypeError, ValueError) as error:
        raise QueryError(f"The endpoint's reply has no {step!r}, which --answer names.") from error


def _v2(model: httpx.URL, get: Callable[[httpx.URL], Any]) -> Protocol:
    """The open inference protocol, of KServe, Triton and MLServer. Its metadata may be empty."""
    try:
        (stated,) = get(model)["inputs"]
        name, kind = str(stated["name"]), str(stated["datatype"])
        shape = [size if size > 0 else None for size in map(int, stated["shape"])]
    except (LookupError, TypeError, ValueError):
        name, kind, shape = "input", "FP32", []

    def tensor(name: str, kind: str, values: Any) -> dict[str, Any]:
        values = np.rint(values).clip(0, 255).astype(int) if kind == "UINT8" else values
        return {
            "name": name,
            "datatype": kind,
            "shape": values.shape,
            "data": values.ravel().tolist(),
        }

    def request(batch: Batch) -> Request:
        if not is_frame(batch):
            return {"json": {"inputs": [tensor(name, kind, _rounded(batch))]}}
        rows = rows_of(_written(batch))
        columns = [tensor(n, _V2_TYPES[rows[n].dtype.kind], rows[n][:, None]) for n in batch]
        for each in columns:
            each["parameters"] = {"content_type": "str" if each["datatype"] == "BYTES" else "np"}
        return {"json": {"inputs": columns, "parameters": {"content_type": "pd"}}}

    def answers(reply: Any) -> Any:
        try:
            return {
                each["name"]: np.reshape(each["data"], each["shape"]) for each in reply["outputs"]
            }
        except (LookupError, TypeError, ValueError) as error:
            raise QueryError("The endpoint's reply is not that of the v2 protocol.") from error

    return Protocol(model.copy_with(path=f"{model.path}/infer"), request, answers, shape or None)
