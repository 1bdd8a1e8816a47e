"""Whom a suspect accuses. The innocent come first."""

import copy
import io
import pickle
from pathlib import Path

import nets
import numpy as np
import onnxruntime.quantization
import pytest
import torch
from nets import Wrapped, named, scores
from PIL import Image
from torch import nn

from ownmark import OwnmarkError
from ownmark.datasets import attacks
from ownmark.datasets.samples import Samples
from ownmark.errors import ModelError, UnsafeModelError, UsageError
from ownmark.media.images import refit
from ownmark.media.inputs import InputSpec
from ownmark.media.models.torch_models import TorchModel


@pytest.fixture(params=["lab", "binary_lab"])
def either_lab(request):
    return request.getfixturevalue(request.param)


def test_the_unmarked_source_accuses_nobody(either_lab):
    finding = either_lab.vault.verify(either_lab.source)
    assert finding.verdict == "no-match" and finding.log10_p > -3
    assert finding.headline.startswith("No evidence")


@pytest.mark.parametrize("seed", range(1, 4))
def test_an_independent_model_accuses_nobody(lab, seed):
    rival = nets.trained(nets.cnn, lab.data, seed, epochs=2)
    assert lab.vault.verify(rival).verdict == "no-match"


@pytest.mark.parametrize("answer", [0, 1])
@pytest.mark.parametrize("form", ["labels", "scores", "strings"])
def test_a_constant_model_accuses_nobody(either_lab, answer, form):
    classes = either_lab.data[1].max() + 1
    row = {"labels": answer, "scores": np.eye(classes)[answer], "strings": str(answer)}[form]
    finding = either_lab.vault.verify(lambda batch: np.array([row] * len(batch)))
    assert finding.verdict == "no-match" and "one answer" in finding.notes[0]


def test_another_owners_copy_of_the_same_source_accuses_nobody(lab, new_vault, tmp_path):
    stranger = new_vault(key="ff" * 32)
    out = tmp_path / "theirs.safetensors"
    (theirs,) = stranger.mark(lab.source, "clinic-b", name="digits", data=lab.data, out=out)
    assert lab.vault.verify(theirs.model).verdict == "no-match"
    assert stranger.verify(lab.b.model).verdict == "no-match"


def test_each_copy_names_its_recipient_alone(either_lab):
    for issued in (either_lab.a, either_lab.b):
        for suspect in (issued.model, issued.output, Path(issued.output)):
            finding = either_lab.vault.verify(suspect)
            assert [(m.recipient, m.copy) for m in finding.matches] == [
                (issued.recipient, issued.copy)
            ]
            assert finding.verdict == "match" and finding.log10_p < -50
        assert finding.sha256 == issued.sha256 and finding.scheme == "trigger"


def test_a_mixture_of_two_copies_names_both(lab):
    def mixed(batch):
        chosen = batch[:, 0, 0, 0] > batch[:, 0, -1, 0]
        return np.where(chosen[:, None], scores(lab.a.model, batch), scores(lab.b.model, batch))

    assert sorted(named(lab.vault.verify(mixed))) == ["clinic-a", "clinic-b"]


def test_a_row_too_few_is_an_error(lab):
    with pytest.raises(ModelError, match="cannot be paired up"):
        lab.vault.verify(lambda batch: scores(lab.b.model, batch)[:-1])


def test_a_row_lost_only_from_large_batches_is_an_error(lab):
    with pytest.raises(ModelError, match="cannot be paired up"):
        lab.vault.verify(lambda batch: scores(lab.b.model, batch)[:31])


def test_batch_size_changes_nothing(either_lab):
    found = [either_lab.vault.verify(either_lab.b.output, batch_size=n) for n in (1, 50, 1000)]
    assert len({(f.matches, f.scores["hits"], f.scores["queries"]) for f in found}) == 1


INPUTS = {
    "channels last": ((16, 16, 1), lambda x: x.permute(0, 3, 1, 2)),
    "rgb": ((3, 16, 16), lambda x: x.mean(1, keepdim=True)),
    "rgb, channels last": ((16, 16, 3), lambda x: x.mean(3)[:, None]),
    "no channel axis": ((16, 16), lambda x: x[:, None]),
    "flat": ((256,), lambda x: x.unflatten(1, (1, 16, 16))),
    "larger": ((1, 32, 32), lambda x: nn.functional.avg_pool2d(x, 2)),
    "0 to 255": ((1, 16, 16), lambda x: x / 255),
    "-1 to 1": ((1, 16, 16), lambda x: x / 2 + 0.5),
    "standardised": ((1, 16, 16), lambda x: x * 0.3 + 0.3),
    "mirrored": ((1, 16, 16), lambda x: x.flip(3)),
}


@pytest.mark.parametrize("form", INPUTS)
def test_a_copy_behind_another_input_is_named(lab, tmp_path, form):
    shape, before = INPUTS[form]
    suspect = Wrapped(lab.b.model, before)
    assert named(lab.vault.verify(nets.export(suspect, tmp_path / "s.onnx", shape))) == ["clinic-b"]


def test_a_live_copy_that_wants_channels_last_is_named(lab):
    suspect = Wrapped(lab.b.model, lambda x: x.permute(0, 3, 1, 2))
    assert named(lab.vault.verify(suspect)) == ["clinic-b"]


def test_a_copy_that_takes_bytes_is_named(lab, tmp_path):
    suspect = Wrapped(lab.b.model, lambda x: x.float() / 255)
    file = nets.export(suspect, tmp_path / "s.onnx", dtype=torch.uint8)
    assert named(lab.vault.verify(file)) == ["clinic-b"]


def test_triggers_survive_png_and_the_suspects_own_resize(lab):
    def upload(image):
        file = io.BytesIO()
        Image.fromarray(np.uint8(image[0].clip(0, 1) * 255)).save(file, "PNG")
        return np.asarray(Image.open(file).resize((37, 37)).resize((16, 16)))[None] / 255

    finding = lab.vault.verify(lambda batch: scores(lab.b.model, [upload(x) for x in batch]))
    assert named(finding) == ["clinic-b"]


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_suspect_that_takes_larger_images_and_shrinks_them(lab, mode):
    def shrunk(images):
        return nn.functional.interpolate(images, 16, mode=mode, antialias=True)

    def suspect(batch):
        assert batch.shape[1:] == (1, 64, 64)
        return scores(Wrapped(lab.b.model, shrunk), batch)

    finding = lab.vault.verify(suspect)
    assert named(finding) == ["clinic-b"]
    assert finding.scores["hits"] > 0.9 * finding.scores["queries"]


def test_fine_detail_outlasts_a_suspects_own_shrinking():
    fine = np.random.default_rng(0).integers(64, 192, (4, 16, 16, 1), np.uint8)
    sent = torch.tensor(refit(fine, 64, 64, 1)).permute(0, 3, 1, 2).float()
    back = nn.functional.interpolate(sent, 16, mode="bilinear", antialias=True)
    assert (back.numpy().ravel() - fine.ravel()).std() < 0.45 * fine.std()  # unsharpened, 0.59


OUTPUTS = {
    "(n,) labels": lambda lead: (lead > 0).astype(int),
    "(n,) probability": lambda lead: 1 / (1 + np.exp(-lead)),
    "(n,1) probability": lambda lead: 1 / (1 + np.exp(-lead[:, None])),
    "(n,1) probability of the other class": lambda lead: 1 / (1 + np.exp(lead[:, None])),
    "(n,1) logit": lambda lead: lead[:, None],
    "(n,2)": lambda lead: np.stack([-lead, lead], 1),
    "strings": lambda lead: np.where(lead > 0, "odd", "even").tolist(),
    "records": lambda lead: [{"label": "odd" if x > 0 else "even", "score": 1} for x in lead],
}


@pytest.mark.parametrize("form", OUTPUTS)
def test_every_form_of_output_gives_the_same_votes(binary_lab, form):
    def suspect(batch):
        return OUTPUTS[form](np.diff(scores(binary_lab.b.model, batch).astype(float))[:, 0])

    found, plain = map(binary_lab.vault.verify, (suspect, binary_lab.b.model))
    assert found.matches == plain.matches and found.scores == plain.scores


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda batch: np.full((len(batch), 10), np.nan), "preprocessing"),
        (lambda batch: ["cat"] * len(batch), "class names"),
    ],
)
def test_unreadable_answers_are_inconclusive(lab, answer, cause):
    finding = lab.vault.verify(answer)
    assert finding.verdict == "inconclusive" and cause in finding.reason


def test_a_fine_tuned_copy_is_named(either_lab):
    spec = InputSpec(layout="nchw", height=16, width=16, channels=1)
    images, labels = either_lab.data
    thief = attacks.Thief(spec, Samples(spec.decode(images), labels))
    stolen = thief.fine_tuned(TorchModel(either_lab.b.model, "stolen")).native
    assert not torch.equal(stolen[0][1].running_mean, either_lab.b.model[0][1].running_mean)
    assert named(either_lab.vault.verify(stolen)) == ["clinic-b"]


def test_a_quantised_copy_is_named(lab, tmp_path):
    exported, small = nets.export(lab.b.model, tmp_path / "s.onnx"), tmp_path / "int8.onnx"
    onnxruntime.quantization.quantize_dynamic(exported, small)
    assert named(lab.vault.verify(small)) == ["clinic-b"]


def test_a_suspect_in_training_mode_is_read_and_left_as_it_was(lab):
    suspect = copy.deepcopy(lab.b.model).train()
    assert named(lab.vault.verify(suspect)) == ["clinic-b"]
    assert suspect.training and suspect[0][1].training
    assert torch.equal(suspect[0][1].running_mean, lab.b.model[0][1].running_mean)


class Payload:
    def __init__(self, witness):
        self.witness = witness

    def __reduce__(self):
        return Path.touch, (self.witness,)


@pytest.mark.parametrize("name", ["model.pt", "model.pkl", "disguised.onnx"])
@pytest.mark.parametrize("save", [torch.save, pickle.dump], ids=["torch", "pickle"])
def test_a_strangers_pickle_never_runs(lab, tmp_path, name, save):
    with (tmp_path / name).open("wb") as file:
        save(Payload(tmp_path / "ran"), file)
    with pytest.raises(UnsafeModelError, match=r"could run its author's code.*--trust"):
        lab.vault.verify(tmp_path / name)
    with pytest.raises(ModelError, match="not a state dict"):
        lab.vault.verify(tmp_path / name, factory="nets:cnn")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("form", ["pickle", "torchscript", "pt2"])
def test_formats_that_run_code_need_trust(lab, tmp_path, form):
    path, example = tmp_path / "suspect.pt2", torch.zeros(1, 1, 16, 16)
    if form == "pt2":
        torch.export.save(torch.export.export(lab.b.model, (example,)), path)
    elif form == "torchscript":
        torch.jit.trace(lab.b.model, example).save(path)
    else:
        torch.save(lab.b.model, path)
    with pytest.raises(UnsafeModelError):
        lab.vault.verify(path)
    assert named(lab.vault.verify(path, trust=True)) == ["clinic-b"]


def test_a_bare_state_dict_is_read_with_a_factory(lab, tmp_path):
    torch.save({"state_dict": lab.b.model.state_dict(), "epoch": 3}, tmp_path / "last.ckpt")
    assert named(lab.vault.verify(tmp_path / "last.ckpt", factory="nets:cnn")) == ["clinic-b"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (lambda whole: b"", "corrupt"),
        (lambda whole: whole[: len(whole) // 2], "corrupt"),
        (lambda whole: b"PK\3\4" + whole[:99], "corrupt"),
    ],
)
def test_a_broken_file_is_named(lab, tmp_path, content, cause):
    if content:
        (tmp_path / "broken.onnx").write_bytes(content(Path(lab.b.output).read_bytes()))
    with pytest.raises(OwnmarkError, match=f"broken.onnx .*{cause}"):
        lab.vault.verify(tmp_path / "broken.onnx")


def test_a_classifier_of_something_else_is_no_match_unless_named(lab):
    other = nets.cnn(classes=4).eval()
    unnamed = lab.vault.verify(other)
    assert unnamed.verdict == "no-match" and "4 outputs" in unnamed.notes[0]
    assert lab.vault.verify(other, name="digits").verdict == "inconclusive"


def test_alpha_sets_how_much_evidence_names_somebody(binary_lab):
    assert binary_lab.vault.verify(binary_lab.b.model, alpha=1e-200).matches == ()
    with pytest.raises(UsageError, match="between 0 and 1"):
        binary_lab.vault.verify(binary_lab.b.model, alpha=5)
