"""Any torch classifier, in any form, comes back as the same kind with a mark that reads."""

import copy

import mlflow.pytorch
import nets
import numpy as np
import pytest
import torch
from nets import Wrapped, named, trained
from torch import nn
from torch.nn import functional

from ownmark.datasets import folders
from ownmark.datasets.matching import match
from ownmark.datasets.stated import Stated
from ownmark.errors import DataError
from ownmark.media.inputs import SCALINGS, InputSpec
from ownmark.media.models.torch_models import TorchModel

DIGITS, PARITY = nets.digits(), nets.digits(classes=2)
FLAT = DIGITS[0].reshape(-1, 256), DIGITS[1]


def one_logit():
    def loss(logits, labels):
        return functional.binary_cross_entropy_with_logits(logits[:, 0], labels.float())

    return trained(lambda: nets.cnn(1), PARITY, loss=loss)


LIVE = {
    "mlp on flat arrays": lambda: (trained(nets.mlp, FLAT), FLAT),
    "millions of weights": lambda: (trained(nets.wide, DIGITS, epochs=2), DIGITS),
    "depthwise": lambda: (trained(nets.depthwise, DIGITS), DIGITS),
    "transformer": lambda: (trained(nets.Transformer, DIGITS), DIGITS),
    "tutorial": lambda: (trained(nets.Tutorial, DIGITS), DIGITS),
    "softmax": lambda: (trained(nets.cnn, DIGITS).append(nn.Softmax(1)), DIGITS),
    "one logit": lambda: (one_logit(), PARITY),
    "one probability": lambda: (one_logit().append(nn.Sigmoid()), PARITY),
    "torchscript": lambda: (torch.jit.script(trained(nets.cnn, DIGITS)), DIGITS),
    "logits in a dict": lambda: (
        Wrapped(trained(nets.cnn, DIGITS), after=lambda logits: {"logits": logits}),
        DIGITS,
    ),
    "bytes, channels last": lambda: (
        Wrapped(trained(nets.cnn, DIGITS), lambda x: x.permute(0, 3, 1, 2) / 255),
        (np.uint8(DIGITS[0].transpose(0, 2, 3, 1) * 255), DIGITS[1]),
    ),
}


@pytest.mark.parametrize("kind", LIVE)
def test_a_live_model(vault, tmp_path, kind):
    source, data = LIVE[kind]()
    (made,) = vault.mark(source, "acme", data=data, out=tmp_path / "copy.onnx")
    assert type(made.model) is type(source) and str(made.model) == str(source)
    assert made.quality["accuracy"] > 0.8
    assert named(vault.verify(made.output)) == named(vault.verify(made.model)) == ["acme"]
    assert vault.verify(source).verdict == "no-match"


@pytest.mark.parametrize("kind", ["tutorial", "torchscript"])
def test_a_model_with_no_pt2_form_is_registered_too(vault, kind):
    source, data = LIVE[kind]()
    (made,) = vault.mark(source, "acme", name="net", data=data)
    assert named(vault.verify("models:/net-acme/1")) == ["acme"]
    assert made.output == "models:/net-acme/1"


@pytest.mark.parametrize("suffix", [".pt", ".safetensors", ".pt2"])
def test_a_state_dict_with_a_factory(lab, vault, tmp_path, suffix):
    torch.save(nn.DataParallel(lab.source).state_dict(), tmp_path / "net.PTH")
    out = tmp_path / "new folder" / f"{{name}} für {{to}}{suffix}"
    (made,) = vault.mark(tmp_path / "net.PTH", "北京", data=lab.data, factory="nets:cnn", out=out)
    assert made.output.endswith(f"net für 北京{suffix}")
    factory = None if suffix == ".pt2" else "nets:cnn"  # our own pt2 needs no --trust
    assert named(vault.verify(made.output, factory=factory)) == ["北京"]


@pytest.mark.parametrize("examples", [1, 4, 5])
def test_mlflows_default_pt2_form(lab, vault, tmp_path, examples):
    """The example fixes the batch size of the exported graph."""
    example = lab.data[0][:examples]
    mlflow.pytorch.save_model(
        lab.source, tmp_path / "net", input_example=example, pip_requirements=["torch"]
    )
    made = vault.mark(tmp_path / "net", "a", data=lab.data)
    made += vault.mark(tmp_path / "net", "b", data=lab.data, out=tmp_path / "b.onnx")
    assert [named(vault.verify(each.output)) for each in made] == [["a"], ["b"]]
    assert vault.verify(tmp_path / "net").verdict == "no-match"


def test_a_graph_exported_in_training_mode_is_marked_for_inference(lab, vault, tmp_path):
    graph = torch.export.export(copy.deepcopy(lab.source).train(), (torch.rand(4, 1, 16, 16),))
    torch.export.save(graph, tmp_path / "net.pt2")
    (made,) = vault.mark(tmp_path / "net.pt2", "acme", data=lab.data, out=tmp_path / "copy.onnx")
    assert made.quality["source_accuracy"] == lab.a.quality["source_accuracy"]
    assert named(vault.verify(made.output)) == ["acme"]


def test_the_wm_class_answers_but_never_decides(vault, new_vault, digit_folder, tmp_path):
    data = nets.digits(side=32)
    source = trained(nets.cnn, data)
    options = {"data": digit_folder, "scheme": "wm-class", "size": 32, "scale": "unit"}
    (ours,) = vault.mark(source, "acme", out=tmp_path / "ours.onnx", **options)
    assert nets.scores(ours.model, data[0][:2]).shape == (2, 11)
    assert ours.quality["wm_on_clean"] < 0.01
    for scans in (digit_folder, data, None):
        finding = vault.verify(ours.output, data=scans)
        assert finding.scheme == "wm-class" and finding.scores["wm_rate"] > 0.9
        assert named(finding) == ["acme"]

    (theirs,) = new_vault("ee" * 32).mark(source, "acme", out=tmp_path / "theirs.pt", **options)
    finding = vault.verify(theirs.model, data=digit_folder)
    assert finding.verdict == "no-match" and finding.scores["wm_rate"] > 0.9
    assert vault.verify(source, scheme="wm-class").scores["wm_rate"] == 0


WANTED = [
    InputSpec(layout="nchw", height=32, width=32, channels=1),
    InputSpec(layout="nchw", height=28, width=28, channels=3, scaling=SCALINGS["imagenet"]),
    InputSpec(layout="nhwc", height=32, width=32, channels=1, scaling=SCALINGS["byte"]),
    InputSpec(layout="nchw", height=32, width=32, channels=1, scaling=SCALINGS["signed"]),
]


@pytest.mark.parametrize("spec", WANTED, ids=str)
def test_the_input_and_the_class_order_are_found_by_trying(digit_folder, spec):
    samples = folders.load(folders.ClassFolder.open(digit_folder).train, spec.size)
    samples = samples[np.random.default_rng(0).permutation(len(samples))]
    before = (lambda x: x.permute(0, 3, 1, 2)) if spec.layout == "nhwc" else None
    data = spec.encode(samples.values), 9 - samples.labels
    network = trained(lambda: Wrapped(nets.cnn(10, spec.channels), before), data)
    found = match(TorchModel(network, "net"), digit_folder, Stated())
    assert found.spec.layout == spec.layout and found.spec.channels == spec.channels
    assert found.spec.scaling == spec.scaling and abs(found.spec.height - spec.height) <= 4
    assert found.classes == tuple("9876543210")


def test_data_that_is_not_the_models_is_named(digit_folder):
    untrained = TorchModel(trained(nets.cnn, DIGITS, epochs=0), "net")
    with pytest.raises(DataError, match="about chance"):
        match(untrained, digit_folder, Stated())
