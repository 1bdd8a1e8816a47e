"""A model is cleared only if it was tested, whatever the form of its answers."""

import io
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import mlflow.onnx
import numpy as np
import onnx
import pandas as pd
import programs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nets import named, scores
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import SVC

import ownmark
from ownmark.errors import OwnmarkError, UsageError
from ownmark.keys import Key
from ownmark.media.classifier import Classifier, softmax
from ownmark.media.inputs import InputSpec
from ownmark.registry.records import Draw, Issue
from ownmark.schemes.trigger.layers import Layers
from ownmark.schemes.trigger.patterns import PatternSet
from ownmark.verifiers.models import pairings
from ownmark.verifiers.models.examining import examine
from ownmark.verifiers.models.questioning import Questions
from ownmark.verifiers.models.targets import Target

KEY = Key(bytes(32))
SPEC = InputSpec(layout="nchw", height=16, width=16, channels=1)
ROWS, DIAGNOSES = load_breast_cancer(return_X_y=True)


@cache
def target_of(classes, name="net"):
    """Real patterns and labels, with copies for ann and bob."""
    names, blank = tuple(f"kind {n}" for n in range(classes)), np.full((1, *SPEC.size), 128)
    patterns, _ = PatternSet.draw(KEY.derive(name), SPEC, names, blank)
    subject = {"name": name, "generation": 1, "source": "s", "scheme": "trigger", "format": 1}
    draws = [
        Draw(**subject, recipient=each, patterns=patterns.digest).identified(KEY)
        for each in ("ann", "bob")
    ]
    file = {"origin": "net.pt", "origin_sha256": None, "output": "", "sha256": "", "run_id": ""}
    issues = [
        Issue(**subject, **file, copy_id=each.copy_id, recipient=each.recipient, quality={})
        for each in draws
    ]
    return Target(Layers(patterns), draws, [each.key(KEY) for each in draws], issues)


def network(classes, whose="bob", name="net"):
    """Logits that follow a copy's labels, or nobody's, at the nearest pattern."""
    target = target_of(classes, name)
    patterns = target.layers.working
    key = dict(zip(("ann", "bob"), target.keys, strict=True)).get(whose, KEY)
    known = SPEC.encode(patterns.inputs).reshape(len(patterns.inputs), -1)
    noise = np.random.default_rng(0).normal(size=(len(known), classes))
    logits = 7 * np.eye(classes)[patterns.labels(key)] + noise - 9
    return lambda batch: logits[
        cdist(batch.reshape(len(batch), -1), known, "correlation").argmin(1)
    ]


def examined(classes, form, whose="bob", remote=False, **asked):
    logits = network(classes, whose)
    suspect = Classifier("suspect", lambda batch: form(logits(batch)), remote=remote)
    return examine(suspect, [target_of(classes)], Questions(**asked)).finding


def check_read(classes, form, remote=False):
    assert named(examined(classes, form, remote=remote)) == ["bob"]
    innocent = examined(classes, form, "nobody", remote)
    assert innocent.verdict == "no-match" and innocent.tested[0].schemes == ("trigger",)


@settings(max_examples=25)
@given(
    st.sampled_from([2, 3, 10, 40]),
    st.sampled_from([1, 2, 7, 100]),
    st.sampled_from(["zeros", "high", "noise", "loud noise"]),
    st.booleans(),
    st.integers(0, 1000),
)
def test_spare_outputs_anywhere_hide_no_copy_and_name_no_innocent(
    classes, spare, filling, remote, seed
):
    random = np.random.default_rng(seed)
    places = random.permutation(classes + spare)[:classes]
    places = places if classes <= pairings.MOST_RENAMED else np.sort(places)

    def widened(logits):
        noise = random.normal(size=(len(logits), classes + spare))
        wide = {"zeros": 0 * noise, "high": 0 * noise + 50, "noise": noise - 9}
        wide = wide.get(filling, 20 * noise)
        wide[:, places] = logits
        return wide

    check_read(classes, widened, remote)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("form", ["spare outputs", "own names"])
def test_the_choice_of_a_pairing_is_counted_in_the_bound(classes, form):
    random = np.random.default_rng(0)
    labels, given = random.integers(classes, size=(3000, 64)), random.normal(size=(64, 24))
    if form == "spare outputs":
        paired = pairings.of_spare_outputs(given, given[:, :2].argmax(1), labels, classes, 256)
    else:
        paired = pairings.of_votes(given[:, :12].argmax(1), labels, classes)
    for bounds in (
        [each.bounds(classes, 64) for each in paired],
        [each.running_bounds(classes)[:, -1] for each in paired],
    ):
        assert (np.min(bounds, 0) + np.log10(pairings.PAIRINGS) <= -2).mean() <= 0.01


def test_a_copy_is_read_among_other_outputs_and_without_two_of_its_classes():
    check_read(10, lambda logits: {"features": np.cos(logits * 99), "head": logits})
    assert named(examined(10, lambda logits: logits[:, 2:])) == ["bob"]


def ranked(chances, name="kind {}"):
    return [(name.format(n), float(chances[n])) for n in np.argsort(-chances)]


REPLIES = {
    "by class, in order": lambda p: {f"kind {n}": each for n, each in enumerate(p.tolist())},
    "by class, the best first": lambda p: dict(ranked(p)),
    "by number, the best five": lambda p: dict(ranked(p, "{}")[:5]),
    "by number, the best alone": lambda p: dict(ranked(p, "{}")[:1]),
    "by names of its own": lambda p: dict(ranked(p, "with_mask_{}")),
    "by class, with a spare one": lambda p: {"other": 2.0, **dict(ranked(p))},
    "id and confidence": lambda p: {"class_id": int(p.argmax()), "confidence": p.max()},
    "confidence first": lambda p: {"confidence": p.max(), "predictedClass": int(p.argmax())},
    "a field of its own": lambda p: {"status": "ok", "digit": int(p.argmax()), "score": p.max()},
    "labels with scores": lambda p: [{"label": n, "score": s} for n, s in ranked(p)[::-1]],
    "names with chances": lambda p: [{"name": n, "probability": s} for n, s in ranked(p)[::-1]],
    "pairs": lambda p: [list(each) for each in ranked(p)[::-1]],
    "a number and a score": lambda p: [int(p.argmax()), float(p.max())],
    "two lists": lambda p: {"classes": list(map(str, range(len(p)))), "scores": p.tolist()},
    "nested": lambda p: {"id": 7, "result": {"probabilities": dict(ranked(p))}},
}


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("reply", REPLIES)
def test_replies_that_are_keyed_by_class_are_read(reply, classes):
    check_read(classes, lambda logits: [REPLIES[reply](each) for each in softmax(logits)])


@pytest.mark.parametrize("classes", [2, 10])
def test_a_table_of_confidences_and_labels_is_read(classes):
    def columns(logits):
        return {"confidence": softmax(logits).max(1), "class_id": logits.argmax(1)}

    check_read(classes, columns)
    check_read(classes, lambda logits: pd.DataFrame(columns(logits)))
    check_read(classes, lambda logits: {k: v.tolist() for k, v in columns(logits).items()})


def labels(logits):
    return [f"kind {n}" for n in logits.argmax(1)]


REFUSALS = {
    "rejected": (labels, "rejected"),
    "a word of its own": (labels, "xyzzy"),
    "minus one": (lambda logits: logits.argmax(1).tolist(), -1),
    "text among numbers": (lambda logits: logits.argmax(1).tolist(), "no thanks"),
    "null among scores": (np.ndarray.tolist, None),
    "text among scores": (np.ndarray.tolist, "rejected"),
    "an error": (lambda logits: [dict(ranked(p)) for p in softmax(logits)], {"error": "odd"}),
    "a default label": (labels, {"label": "kind 0", "status": "rejected"}),
    "nothing": (lambda logits: [{"label": each} for each in labels(logits)], {}),
    "zeros": (lambda logits: softmax(logits).tolist(), lambda k: [0] * k),
    "a spare output": (
        lambda logits: np.pad(softmax(logits), ((0, 0), (1, 0))).tolist(),
        lambda k: [1] + [0] * k,
    ),
}


def refusing(classes, refusal, share):
    answer, instead = REFUSALS[refusal]
    instead = instead(classes) if callable(instead) else instead

    def form(logits):
        plain = len(logits) == 3
        refused = (logits[:, 0] * 1000 % 1 < share) & (not plain)
        return [instead if no else each for no, each in zip(refused, answer(logits), strict=True)]

    return form


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_model_that_refuses_the_patterns_is_never_cleared(refusal, classes):
    for share in (1, 0.93):
        finding = examined(classes, refusing(classes, refusal, share))
        assert finding.verdict == "inconclusive" and finding.tested[0].doubt == finding.reason


@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_refusal_is_no_vote_so_the_other_answers_name_the_copy(refusal):
    assert named(examined(2, refusing(2, refusal, 0.7))) == ["bob"]
    assert not examined(2, refusing(2, refusal, 0.7), "nobody").matches


@pytest.mark.parametrize("names", [("no", "yes"), ("cat", "dog")])
def test_an_unrelated_model_with_names_of_its_own_is_cleared_however_biased(names):
    def biased(logits):
        return [names[len(logits) == 3]] * len(logits)

    assert examined(2, biased).verdict == "no-match"


def test_nobody_is_cleared_at_an_alpha_that_no_copy_could_reach():
    assert "not even a true copy" in examined(2, labels, alpha=1e-200).reason


def test_each_match_has_its_own_scores():
    ann, bob = network(2, "ann"), network(2, "bob")

    def mixed(batch):
        return np.where(bob(batch)[:, :1] * 1000 % 1 < 0.6, bob(batch), ann(batch))

    finding = examine(Classifier("mixed", mixed), [target_of(2)], Questions()).finding
    first, second = finding.matches
    assert (first.recipient, second.recipient, second.name) == ("bob", "ann", "net")
    assert first.scores["hits"] > second.scores["hits"] and first.log10_p < second.log10_p


def test_an_endpoint_gets_the_patterns_of_one_name_and_is_not_cleared_of_another():
    targets, two = [target_of(10), target_of(2, "pair")], network(2, name="pair")
    suspect = Classifier("url", lambda batch: np.pad(two(batch), ((0, 0), (8, 0))), remote=True)
    finding = examine(suspect, targets, Questions()).finding
    assert finding.verdict == "inconclusive" and "pair with spare outputs" in finding.reason
    assert named(examine(suspect, targets[1:], Questions(named=True)).finding) == ["bob"]


def test_queries_go_on_past_a_copy_from_which_others_were_made():
    earlier, later = target_of(2), target_of(3)
    nets = network(2, "ann"), network(3, "bob")
    theirs = {each.tobytes() for each in SPEC.encode(earlier.layers.working.inputs)}

    def both(batch):
        return nets[batch[0].tobytes() not in theirs](batch).argmax(1)

    suspect = Classifier("url", both, remote=True)
    assert len(examine(suspect, [earlier, later], Questions()).finding.matches) == 1
    asked = Questions(has_later_copies=lambda copy: True)
    assert sorted(named(examine(suspect, [earlier, later], asked).finding)) == ["ann", "bob"]


@pytest.fixture(scope="module")
def biopsy(new_vault, tmp_path_factory):
    """A vault, a forest, and alice's copy of it."""
    vault, out = new_vault(), tmp_path_factory.mktemp("biopsy") / "alice.onnx"
    source = RandomForestClassifier(20, random_state=0).fit(ROWS, DIAGNOSES)
    (copy,) = vault.mark(source, "alice", name="biopsy", data=(ROWS, DIAGNOSES), out=out)
    return vault, source, copy


def test_unrelated_estimators_with_more_classes_are_cleared(biopsy):
    thirds = np.digitize(ROWS[:, 0], [12, 15])
    forest = RandomForestClassifier(5, random_state=0).fit(ROWS, thirds)
    for suspect in (forest, forest.predict_proba, SVC().fit(ROWS, thirds)):
        assert biopsy[0].verify(suspect).verdict == "no-match"


def test_the_gate_stops_a_copy_with_spare_outputs_and_passes_an_unrelated_model(biopsy, tmp_path):
    vault, _, copy = biopsy
    stolen = onnx.load(copy.output)
    stolen.graph.initializer.append(numpy_helper.from_array(np.eye(2, 5, 2, dtype="f"), "spread"))
    stolen.graph.node.append(
        helper.make_node("MatMul", [stolen.graph.output[-1].name, "spread"], ["wide"])
    )
    del stolen.graph.output[:]
    wide = helper.make_tensor_value_info("wide", TensorProto.FLOAT, [None, 5])
    stolen.graph.output.append(wide)
    weights = numpy_helper.from_array(np.random.default_rng(0).random((30, 5), "f"), "weights")
    node = helper.make_node("MatMul", [stolen.graph.input[0].name, "weights"], ["wide"])
    graph = helper.make_graph([node], "rival", stolen.graph.input, [wide], [weights])
    rival = helper.make_model(graph, opset_imports=stolen.opset_import, ir_version=8)

    client, states = mlflow.MlflowClient(vault.tracking_uri, vault.tracking_uri), {}
    for name, model in (("stolen", stolen), ("rival", rival)):
        mlflow.onnx.save_model(model, tmp_path / name, pip_requirements=[])
        client.create_registered_model(name)
        client.create_model_version(name, (tmp_path / name).as_uri())
        states[name] = vault.gate(f"models:/{name}/1").state
    assert states == {"stolen": "refused", "rival": "pass"}


def test_a_bundle_on_keyed_replies_with_refusals_replays_to_the_same_bound(biopsy, tmp_path):
    vault, _, copy = biopsy

    def respond(rows):
        chances = copy.model.predict_proba(np.array(rows))
        replies = [{"x": 0.0, **dict(ranked(each, "{}"))} for each in chances]
        return 200, {"predictions": [each if n % 5 < 4 else None for n, each in enumerate(replies)]}

    with programs.endpoint(respond) as url:
        finding = vault.verify(url, early_stop=False)
    audit = ownmark.audit(finding.save(tmp_path / "case.zip").path)
    assert named(finding) == ["alice"]
    assert audit.matches[0].log10_p == pytest.approx(finding.log10_p, abs=0.5)


@pytest.mark.parametrize("reply", [{"error": "rejected"}, "rejected", {"predictions": None}, []])
def test_an_endpoint_that_rejects_whole_batches_is_inconclusive(biopsy, reply):
    def respond(rows):
        return 200, [0] * len(rows) if rows[0] == rows[-1] else reply

    with programs.endpoint(respond) as url:
        assert biopsy[0].verify(url).verdict == "inconclusive"


@pytest.mark.parametrize("reply", [lambda rows: {"status": "ok"}, lambda rows: {"inputs": rows}])
@pytest.mark.parametrize("batch_size", [1, 32])
def test_a_site_that_is_no_model_gets_no_pattern(biopsy, reply, batch_size):
    seen = set()

    def respond(rows):
        seen.update(map(tuple, rows))
        return 200, reply(rows)

    with programs.endpoint(respond, path="/contact") as url:
        try:
            verdict = biopsy[0].verify(url, batch_size=batch_size).verdict
        except OwnmarkError:
            verdict = "error"
    assert verdict in ("error", "inconclusive") and len(seen) == 1


@contextmanager
def site(status, kind, body):
    """A web site that answers any request alike, and the methods that it was sent."""
    methods = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            methods.append(self.command)
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", methods
        finally:
            server.shutdown()


def jpeg():
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


@pytest.mark.parametrize(
    ("path", "reply", "options"),
    [
        ("/pictures/leak.JPG?w=800", (404, "text/plain", b""), {}),
        ("/media/4711", (200, "image/jpeg", jpeg()), {"upload": "file"}),
        ("/get.php?id=3", (200, "text/plain", jpeg()), {}),
        ("/v1/models/board", (200, "application/octet-stream", b"%PDF-1.7"), {}),
        ("/", (200, "text/html; charset=utf-8", b"<!doctype html>"), {}),
        ("/short", (302, "text/plain", b""), {}),
        ("/members/post", (403, "text/html", b"<h1>Sign in</h1>"), {}),
    ],
)
def test_nothing_is_posted_to_a_picture_or_a_page(biopsy, studio, path, reply, options):
    with site(*reply) as (address, methods):
        for each in (biopsy[0], studio.vault):  # the second has no model
            with pytest.raises(UsageError, match="Download the file"):
                each.verify(address + path, **options)
    assert "POST" not in methods


def test_an_address_with_a_page_is_asked_once_its_protocol_is_given(biopsy):
    with site(200, "text/html", b"<form>") as (address, methods), pytest.raises(OwnmarkError):
        biopsy[0].verify(address + "/predict", protocol="mlflow")
    assert methods == ["GET", "POST"]


def test_an_endpoint_under_the_earlier_name_names_the_later_recipient(lab, spare, tmp_path):
    options = {"name": "resold", "data": lab.data, "from_copy": True, "out": tmp_path / "acme.pt"}
    (later,) = spare.mark(lab.b.model, "acme", **options)

    def respond(inputs):
        return 200, scores(later.model, np.float32(inputs)).argmax(1).tolist()

    with programs.endpoint(respond) as url:
        (match,) = spare.verify(url, name="digits").matches
    assert (match.recipient, match.via[0].recipient) == ("acme", "clinic-b")
