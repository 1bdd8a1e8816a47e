import mlflow.pyfunc
import nets
import numpy as np
import programs
import pytest
from mlflow.models import infer_signature
from nets import named, scores

from ownmark.errors import ModelError, QueryError, UsageError


def saved_with_labels_only(onnx_file, folder):
    """A thief's service: a float32 signature in, class names out."""

    class Service(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            import onnxruntime

            session = onnxruntime.InferenceSession(context.artifacts["model"])
            chosen = session.run(None, {"images": model_input})[0].argmax(1)
            return [("even", "odd")[label] for label in chosen]

    mlflow.pyfunc.save_model(
        folder,
        python_model=Service(),
        artifacts={"model": onnx_file},
        signature=infer_signature(np.zeros((2, 1, 16, 16), np.float32)),
        pip_requirements=["onnxruntime"],
    )
    return folder


def test_a_real_server_that_returns_labels_only(binary_lab, tmp_path):
    vault, folder = binary_lab.vault, saved_with_labels_only(binary_lab.b.output, tmp_path / "m")
    with programs.serve_model(folder, tmp_path) as address:
        early = vault.verify(f"{address}/invocations")
        whole = vault.verify(address, early_stop=False)
    assert named(early) == ["clinic-b"] and early.scores["total_queries"] <= 100
    assert "other recipients may be present" in early.notes[0]
    for local in (vault.verify(binary_lab.b.output), vault.verify(folder, trust=True)):
        assert (whole.matches, whole.scores) == (local.matches, local.scores)


def serving(network, before=lambda batch: batch):
    return lambda inputs: (200, {"predictions": scores(network, before(np.array(inputs))).tolist()})


def test_an_innocent_endpoint_is_no_match(lab):
    with programs.endpoint(serving(lab.source)) as url:
        assert lab.vault.verify(url).verdict == "no-match"


def test_an_endpoint_that_wants_bytes_one_at_a_time_is_named(lab):
    def respond(inputs):
        if np.shape(inputs) != (1, 16, 16, 3):
            return 400, {"error": "wrong shape"}
        return serving(lab.a.model, lambda batch: batch.mean(3)[:, None] / 255)(inputs)

    with programs.endpoint(respond) as url:
        assert named(lab.vault.verify(url)) == ["clinic-a"]


@pytest.mark.parametrize("status", [400, 403, 503])
def test_an_endpoint_that_fails_midway_is_inconclusive(binary_lab, status):
    calls = []

    def respond(inputs):
        calls.append(inputs)
        return serving(binary_lab.b.model)(inputs) if len(calls) < 3 else (status, inputs)

    with programs.endpoint(respond) as url:
        finding = binary_lab.vault.verify(url)
    assert finding.verdict == "inconclusive" and "Queries failed" in finding.reason
    assert finding.scores["total_queries"] == 16
    assert "[" not in finding.reason  # the error echoed a pattern, and reasons are logged


def test_a_busy_endpoint_is_asked_again(lab):
    calls = []

    def respond(inputs):
        calls.append(inputs)
        return (429, b"") if len(calls) == 2 else serving(lab.b.model)(inputs)

    with programs.endpoint(respond) as url:
        assert named(lab.vault.verify(url)) == ["clinic-b"]


@pytest.mark.parametrize(
    ("reply", "error", "cause"),
    [
        ((200, b"<html>Welcome</html>"), QueryError, "did not answer in JSON"),
        ((404, b""), QueryError, "HTTP 404"),
        ((401, b""), QueryError, "HTTP 401"),
        ((200, {"predictions": [1]}), ModelError, "cannot be paired up"),
        ((200, b" " * (33 << 20)), QueryError, "more than 32 MiB"),
    ],
    ids=["html", "404", "401", "too few", "too long"],
)
def test_what_is_no_model_says_why(lab, reply, error, cause):
    with programs.endpoint(lambda inputs: reply) as url, pytest.raises(error, match=cause):
        lab.vault.verify(url, batch_size=8)


def test_an_unreachable_endpoint_is_named_without_its_password(lab, nobody):
    with pytest.raises(QueryError, match=f"{nobody}/invocations cannot be reached") as raised:
        lab.vault.verify(nobody.replace("://", "://user:hunter2@") + "/invocations?token=hunter2")
    assert "hunter2" not in str(raised.value)


def test_no_pattern_is_disclosed_while_several_models_fit(lab, spare, tmp_path):
    other = nets.trained(nets.cnn, lab.data, seed=9)
    spare.mark(other, "acme", name="other", data=lab.data, out=tmp_path / "other.pt")
    seen = []

    def respond(inputs):
        seen.append(np.ptp(inputs))
        return serving(lab.b.model)(inputs)

    with programs.endpoint(respond) as url:
        with pytest.raises(UsageError, match=r"digits, other.*--name"):
            spare.verify(url)
        assert seen and not any(seen)
        assert named(spare.verify(url, name="digits")) == ["clinic-b"]
    assert named(spare.verify(lab.b.output)) == ["clinic-b"]
