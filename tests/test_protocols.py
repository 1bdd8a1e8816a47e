"""A suspect is named wherever it runs, and asked no more than it and the user allow."""

import base64
import email
import io
import json
import shutil
import time
from email.utils import formatdate

import numpy as np
import programs
import pytest
from nets import named, scores
from PIL import Image

from ownmark.errors import ModelError, QueryError, UsageError

NAMES = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])


def labels(lab, batch):
    return scores(lab.b.model, np.array(batch)).argmax(1)


def of_file(lab, content):
    picture = Image.open(io.BytesIO(content)).convert("L").resize((16, 16))
    return str(NAMES[labels(lab, np.asarray(picture)[None, None] / 255)[0]])


def in_form(body):
    boundary = body.split(b"\r\n")[0][2:]
    head = b"Content-Type: multipart/form-data; boundary=" + boundary + b"\r\n\r\n"
    (part,) = email.message_from_bytes(head + body).get_payload()
    assert part.get_param("name", header="content-disposition") == "scan"
    return part.get_payload(decode=True)


APIS = {
    "TensorFlow Serving": (
        {"path": "/v1/models/digits"},
        lambda lab, body: {
            "predictions": scores(lab.b.model, json.loads(body)["instances"]).tolist()
        },
    ),
    "a batch in JSON": (
        {"request": '{"job": {"x": "$batch"}}', "answer": "results.*.top"},
        lambda lab, body: {
            "results": [{"top": NAMES[n]} for n in labels(lab, json.loads(body)["job"]["x"])]
        },
    ),
    "one input in JSON": (
        {"request": '{"x": "$input"}', "answer": "digit"},
        lambda lab, body: {"digit": int(labels(lab, [json.loads(body)["x"]])[0])},
    ),
    "a data URL": (
        {"request": '{"url": "data:image/png;base64,$base64"}'},
        lambda lab, body: {
            "label": of_file(lab, base64.b64decode(json.loads(body)["url"].split(",")[1]))
        },
    ),
    "a form": ({"upload": "scan"}, lambda lab, body: {"class": of_file(lab, in_form(body))}),
    "a file as the body, and ranked labels": (
        {"upload": "-"},
        lambda lab, body: [
            {"label": "zero", "score": 0.1},
            {"label": of_file(lab, body), "score": 0.9},
        ],
    ),
}


@pytest.mark.parametrize("api", APIS)
def test_a_copy_behind_any_api_is_named(lab, api):
    options, reply = dict(APIS[api][0]), APIS[api][1]
    path = options.pop("path", "/classify")
    expected = path + ":predict" * ("v1" in path)
    with programs.endpoint(lambda body: (200, reply(lab, body)), bytes, path=expected) as url:
        assert named(lab.vault.verify(url.replace(expected, path), **options)) == ["clinic-b"]


def test_a_real_mlserver(lab, tmp_path):
    shutil.copy(lab.a.output, tmp_path / "model.onnx")
    with programs.mlserver(tmp_path) as url:
        assert named(lab.vault.verify(f"{url}/v2/models/found/infer")) == ["clinic-a"]
        assert named(lab.vault.verify(f"{url}/v2/models/found", early_stop=False)) == ["clinic-a"]


def test_an_endpoint_that_wants_another_size_is_named(lab):
    def respond(inputs):
        if np.shape(inputs)[1:] != (32, 32, 1):
            return 422, b""
        return 200, labels(lab, np.reshape(inputs, (-1, 1, 16, 2, 16, 2)).mean((3, 5))).tolist()

    with programs.endpoint(respond) as url:
        assert named(lab.vault.verify(url)) == ["clinic-b"]


def test_a_header_comes_from_the_environment_and_is_written_nowhere(spare, lab, monkeypatch):
    monkeypatch.setenv("THEIR_TOKEN", secret := "Bearer sesame-0451-open")
    needed, working = {"Authorization": secret}, False

    def respond(inputs):
        return (200, labels(lab, inputs).tolist()) if working else (400, {"sent": secret})

    with programs.endpoint(respond, headers=needed) as url:
        with pytest.raises(QueryError, match=r"HTTP 401.*--header"):
            spare.verify(url)
        with pytest.raises(UsageError, match="NAME=VARIABLE") as raised:
            spare.verify(url, header=f"Authorization: {secret}")
        with pytest.raises(ModelError, match=r"HTTP 400.*Bearer \.\.\."):
            spare.verify(url, header="Authorization=THEIR_TOKEN")
        working = True
        assert named(spare.verify(url, header="Authorization=THEIR_TOKEN")) == ["clinic-b"]
    files = [path.read_bytes() for path in spare.path.rglob("*") if path.is_file()]
    assert not any(b"sesame" in each for each in [*files, str(raised.value).encode()])


@pytest.mark.parametrize("wait", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)])
def test_retry_after_and_the_rate_are_respected(lab, wait):
    times = []

    def respond(inputs):
        times.append(time.monotonic())
        busy = (429, b"", {"Retry-After": wait()})
        return busy if len(times) == 2 else (200, labels(lab, inputs).tolist())

    with programs.endpoint(respond) as url:
        assert named(lab.vault.verify(url, rate=10, batch_size=8)) == ["clinic-b"]
    assert np.diff(times)[1] >= 1 and np.diff(times).min() >= 0.1


@pytest.mark.parametrize("stop", ["budget", "outage", "long wait"])
def test_a_run_that_is_cut_short_goes_on_without_asking_twice(binary_lab, stop):
    vault, asked, stopping = binary_lab.vault, [], [True]

    def respond(inputs):
        if stopping and len(asked) >= 2 and stop != "budget":
            return (404, b"") if stop == "outage" else (429, b"", {"Retry-After": "3600"})
        asked.append(json.dumps(inputs))
        return 200, labels(binary_lab, inputs).tolist()

    with programs.endpoint(respond) as url:
        first = vault.verify(url, max_queries=30 if stop == "budget" else None)
        assert (
            first.verdict == "inconclusive" and sum(len(json.loads(each)) for each in asked) == 19
        )
        stopping.clear()
        second = vault.verify(url)
        assert named(second) == ["clinic-b"] and len(set(asked)) == len(asked)
        assert "19 of its answers were kept" in second.notes[-1]
        third = vault.verify(url)  # a finished run leaves nothing to reuse
    assert third.matches == second.matches and len(asked) == 2 * len(set(asked))


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"request": "{x}"}, UsageError, "not JSON"),
        ({"request": '{"x": ""}'}, UsageError, "single quotes"),
        ({"protocol": "grpc"}, UsageError, "not one of"),
        ({"upload": "file", "request": "{}"}, UsageError, "only one of"),
        ({"rate": 0}, UsageError, "above 0"),
        ({"answer": "result.label"}, QueryError, "no 'label'"),
    ],
)
def test_a_mistaken_description_is_named(lab, options, error, cause):
    with (
        programs.endpoint(lambda inputs: (200, {"result": {}})) as url,
        pytest.raises(error, match=cause),
    ):
        lab.vault.verify(url, **options)
