import copy
import random
import shutil
from pathlib import Path

import mlflow
import nets
import numpy as np
import onnx
import pytest
import torch
from nets import named
from torch import nn

from ownmark import IncompleteError
from ownmark.errors import DataError, LedgerError, ModelError, OutputError, RefusedError


def same_weights(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def registered(vault):
    client = mlflow.MlflowClient(vault.tracking_uri, vault.tracking_uri)
    return [model.name for model in client.search_registered_models()]


def test_a_copy_is_the_same_network_and_as_accurate(lab):
    assert str(lab.b.model) == str(lab.source) and not same_weights(lab.b.model, lab.source)
    assert nets.accuracy(lab.b.model, lab.data) > nets.accuracy(lab.source, lab.data) - 0.01
    assert lab.b.quality["held_out"] > 300 and lab.b.quality["drop"] <= 2


def test_the_source_is_untouched(lab):
    assert same_weights(lab.source, nets.trained(nets.cnn, lab.data))


def test_batchnorm_keeps_its_statistics_through_saving_and_reloading(lab, tmp_path):
    torch.save(lab.b.model.state_dict(), tmp_path / "copy.pt")
    reloaded = nets.cnn()
    reloaded.load_state_dict(torch.load(tmp_path / "copy.pt"))
    assert nets.accuracy(reloaded.eval(), lab.data) > nets.accuracy(lab.source, lab.data) - 0.01
    assert torch.equal(reloaded[1][1].running_var, lab.source[1][1].running_var)


def test_an_onnx_copy_spells_out_neither_recipient_nor_owner(lab):
    content = Path(lab.b.output).read_bytes()
    onnx.checker.check_model(content)
    for secret in ("clinic-b", lab.b.copy, "site-packages", "nets.py"):
        assert secret.encode() not in content


@pytest.mark.parametrize("lr", [0, 1e-7, 10])
def test_a_useless_learning_rate_is_refused_and_nothing_is_registered(lab, vault, lr):
    source = copy.deepcopy(lab.source)
    with pytest.raises(RefusedError, match="--lr"):
        vault.mark(source, "acme", data=lab.data, lr=lr)
    assert registered(vault) == [] and same_weights(source, lab.source)
    with pytest.raises(LedgerError, match=r"is empty of models|holds no ledger"):
        vault.verify(source)


def test_a_mark_that_costs_too_much_is_refused_and_its_draw_still_counts(lab, spare, tmp_path):
    # Held-out labels that are the source's own answers, on images where it is least sure.
    noise = np.random.default_rng(0).random((1500, 1, 16, 16), np.float32) * 0.6
    images = np.concatenate([lab.data[0], noise])
    data = images, nets.scores(lab.source, images).argmax(1)
    before = spare.verify(lab.b.model).scores["candidates"]
    with pytest.raises(IncompleteError, match=r"costs .* points of accuracy.*--max-drop is 0"):
        spare.mark(lab.source, "acme", name="digits", data=data, out=tmp_path / "c.pt", max_drop=0)
    assert not (tmp_path / "c.pt").exists() and len(spare.list()) == 2
    assert spare.verify(lab.b.model).scores["candidates"] == before * 3 / 2


def test_a_rerun_reuses_the_bits_and_needs_force(lab, spare, tmp_path):
    out = Path(shutil.copy(lab.a.output, tmp_path / "copy.onnx"))
    with pytest.raises(OutputError, match="--force"):
        spare.mark(lab.source, "clinic-b", name="digits", data=lab.data, out=out)
    assert named(spare.verify(out)) == ["clinic-a"]
    (again,) = spare.mark(lab.source, "clinic-b", name="digits", data=lab.data, out=out, force=True)
    assert again.copy == lab.b.copy and named(spare.verify(out)) == ["clinic-b"]
    # Made alone, it is the copy that was made after clinic-a's: it owes nothing to that one.
    assert same_weights(again.model, lab.b.model)


def test_a_copy_is_never_a_source(lab, spare):
    with pytest.raises(RefusedError, match=r"already marked.*clinic-b"):
        spare.mark(lab.b.model, "acme", data=lab.data)


def test_a_call_leaves_the_callers_state_alone(lab, vault, tmp_path, monkeypatch):
    def state():
        seeds = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        places = mlflow.get_tracking_uri(), mlflow.get_registry_uri()
        return seeds, places, mlflow.active_run().info.run_id, torch.is_grad_enabled()

    monkeypatch.chdir(tmp_path)
    theirs = shutil.copy(vault.path / "mlflow.db", tmp_path / "theirs.db")
    mlflow.set_tracking_uri(f"sqlite:///{theirs}")
    try:
        with mlflow.start_run(), torch.no_grad():
            before = state()
            (made,) = vault.mark(lab.source, name="digits", data=lab.data)
            finding = vault.verify(made.output)
            assert state() == before
        assert len(mlflow.search_runs(search_all_experiments=True)) == 1
    finally:
        mlflow.set_tracking_uri(None)
    assert made.output == "models:/digits-public/1" and named(finding) == ["public"]
    assert [path.name for path in tmp_path.iterdir()] == ["theirs.db"]


class Detector(nn.Module):
    def forward(self, images):
        return [{"boxes": torch.zeros(2, 4), "labels": torch.zeros(2)} for _ in images]


def language_model():
    return nn.Sequential(nn.Embedding(100, 8), nn.Linear(8, 100))


NOT_CLASSIFIERS = {
    "detector": Detector,
    "segmenter": lambda: nn.Conv2d(1, 10, 3, padding=1),
    "language model": language_model,
}


@pytest.mark.parametrize("kind", NOT_CLASSIFIERS)
def test_what_is_no_classifier_is_named(lab, vault, kind):
    with pytest.raises(ModelError, match=kind):
        vault.mark(NOT_CLASSIFIERS[kind](), data=lab.data)
    with pytest.raises(ModelError, match=kind):
        lab.vault.verify(NOT_CLASSIFIERS[kind]())


def test_an_onnx_language_model_is_named(lab, tmp_path):
    file = nets.export(language_model(), tmp_path / "lm.onnx", (12,), torch.int64)
    with pytest.raises(ModelError, match="language model"):
        lab.vault.verify(file)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x, y: (x, y[:-1]), "labels of"),
        (lambda x, y: (x, y * 0), "only the class 0"),
        (lambda x, y: (x, y % 3), "10 classes and the data has 3"),
        (lambda x, y: (x * np.nan, y), "NaN"),
        (lambda x, y: (x[:12], y[:12]), "held-out"),
        (lambda x, y: x, r"\(inputs, labels\)"),
    ],
)
def test_unsuitable_arrays_are_named(lab, vault, spoil, cause):
    with pytest.raises(DataError, match=cause):
        vault.mark(lab.source, data=spoil(*lab.data))


def test_a_source_that_cannot_be_trained_says_what_to_do(lab, vault, tmp_path):
    torch.save(lab.source.state_dict(), tmp_path / "weights.pt")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "weights.pt").read_bytes()[:5000])
    training = copy.deepcopy(lab.source).train()
    torch.jit.trace(training, torch.rand(4, 1, 16, 16), check_trace=False).save(tmp_path / "t.pt")
    for source, factory, cause in [
        (lab.b.output, None, "Mark the torch, Keras or scikit-learn model"),
        (tmp_path / "weights.pt", None, "--factory"),
        (tmp_path / "weights.pt", "nets:mlp", "not a state dict that fits"),
        (tmp_path / "weights.pt", "nets:absent", "--factory nets:absent failed"),
        (tmp_path / "cut.pt", None, "corrupt"),
        (tmp_path / "t.pt", None, "training mode"),
        ("models:/absent/1", None, "cannot be fetched"),
    ]:
        with pytest.raises(ModelError, match=cause):
            vault.mark(source, data=lab.data, factory=factory)
