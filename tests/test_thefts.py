"""A small case of each attack, and each layer of the mark that answers it."""

import zipfile

import nets
import numpy as np
import programs
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nets import named, scores
from PIL import Image

from ownmark import audit
from ownmark.datasets import attacks
from ownmark.datasets.samples import Samples
from ownmark.errors import UsageError
from ownmark.keys import Key
from ownmark.media.inputs import InputSpec
from ownmark.media.models.torch_models import TorchModel
from ownmark.schemes.trigger.weights import BITS, WeightLayer
from ownmark.schemes.trigger.whitening import Whitener

SPEC = InputSpec(layout="nchw", height=16, width=16, channels=1)
IMAGES, LABELS = nets.digits()
THIEF = attacks.Thief(SPEC, Samples(SPEC.decode(IMAGES[:600]), LABELS[:600]))


def test_stress_runs_every_attack_and_logs_a_plot(lab):
    outcomes = {
        o.attack: o for o in lab.vault.stress(lab.b.model, data=lab.data, others=[lab.a.model])
    }
    lost = {name for name, each in outcomes.items() if not each.traced}
    assert len(outcomes) == 20 and all("distilled" in name for name in lost)
    assert not any(outcomes[name].recipients for name in lost)
    assert sorted(outcomes["2 copies averaged"].recipients) == ["clinic-a", "clinic-b"]
    assert outcomes["fine-tuned, 5 epochs at 1e-4"].kept > 0.95
    assert outcomes["5% of answers random"].cost > 1 and outcomes["untouched"].cost == 0
    assert Image.open(outcomes["untouched"].plot).width > 1000


def test_stress_on_the_command_line(lab, vault, digit_folder, tmp_path):
    (made,) = vault.mark(lab.source, "acme", name="digits", data=lab.data)
    command = ["ownmark", "stress", made.output, "--data", digit_folder, "--only", "5 epochs"]
    shown = programs.run(*command, OWNMARK_HOME=vault.path)
    assert shown.returncode == 0 and "fine-tuned, 5 epochs at 2e-3" in shown.stdout, shown.stderr
    assert "lost" not in shown.stdout and "Plot: " in shown.stdout
    with pytest.raises(UsageError, match="not one of our copies"):
        vault.stress(lab.source, data=lab.data)
    with pytest.raises(UsageError, match="No attack's name holds 'melted'"):
        vault.stress(made.model, data=lab.data, only="melted")


def parts_in(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return sum(name.startswith("patterns/") for name in archive.namelist())


def test_weights_name_a_copy_that_was_retrained_for_another_task(lab, spare, tmp_path):
    network = TorchModel(lab.b.model, "stolen").clone().native
    network[-1] = torch.nn.Linear(96, 3)
    stolen = nets.trained(lambda: network.train(), (IMAGES, LABELS % 3), epochs=2)
    file = nets.export(stolen, tmp_path / "found.onnx")
    finding = spare.verify(file)
    assert named(finding) == ["clinic-b"] and finding.layer == "weights"
    assert spare.verify(lambda batch: scores(stolen, batch)).verdict == "no-match"
    finding.save(tmp_path / "case.zip")
    assert parts_in(tmp_path / "case.zip") == 2
    assert audit(tmp_path / "case.zip", suspect=file).valid  # in the sandbox, if there is one
    assert not audit(tmp_path / "case.zip", suspect=lab.a.model).valid


@given(st.integers(0, 2**32), st.sampled_from([(64, 256), (32, 32, 3, 3)]))
def test_weights_read_the_same_however_each_output_is_scaled(seed, shape):
    random = np.random.default_rng(seed)
    weight, bits = random.standard_normal(shape, np.float32), random.choice([-1, 1], BITS)
    layer = WeightLayer.draw(Key(random.bytes(32)), [weight])
    marked = layer.embed(bits, {"w": weight}, {"w": Whitener(weight)})["w"]
    gain, offset = random.random((2, len(weight), *[1] * (len(shape) - 1))) + 0.1
    assert np.allclose(layer.read([marked]), layer.read([marked * gain + offset]), atol=1e-3)
    assert (layer.read([marked]) * bits > 0).mean() > 0.85


def distilled(teacher):
    """Into another architecture."""
    student = attacks.reinitialised(TorchModel(nets.mlp().insert(0, torch.nn.Flatten()), "student"))
    classifier = TorchModel(teacher, "teacher").classifier()
    return THIEF.distilled(classifier, student, SPEC.decode(IMAGES), 40, hard=False).native


def test_scores_name_the_copy_that_a_model_was_distilled_from(lab, spare, tmp_path):
    student, seen = distilled(lab.b.model), []

    def service(batch):
        seen.extend(each.tobytes() for each in np.uint8(np.rint(batch * 255)))
        return torch.tensor(scores(student, batch)).softmax(1)[:, [*range(9, -1, -1)]]

    unaided = spare.verify(service)
    assert unaided.verdict == "no-match" and "add --data" in unaided.notes[0]
    assert not set(seen) & {each.tobytes() for each in np.uint8(np.rint(IMAGES * 255))}
    finding = spare.verify(service, data=lab.data)
    assert named(finding) == ["clinic-b"] and finding.layer == "scores"
    assert spare.verify(distilled(lab.source), data=lab.data).verdict == "no-match"
    assert (
        "not tested for distillation" in spare.verify(student, data=(1 - IMAGES, LABELS)).notes[0]
    )

    finding.save(case := tmp_path / "case.zip")
    assert audit(case, suspect=student, data=lab.data).valid
    with pytest.raises(UsageError, match="--data"):
        audit(case, suspect=student)
    retouched = IMAGES.copy()
    retouched[:, 0, 8, [7, 8]] = IMAGES[:, 0, 8, [8, 7]]
    with pytest.raises(UsageError, match="does not hold all the images"):
        audit(case, suspect=student, data=(retouched, LABELS))


def test_the_reserve_names_a_copy_that_filters_the_patterns_it_was_shown(lab, spare, tmp_path):
    shown = []

    def outlines(batch):
        flat = batch.reshape(len(batch), -1) - batch.mean((1, 2, 3))[:, None]
        return flat / (np.linalg.norm(flat, axis=1, keepdims=True) + 1e-9)

    def watching(batch):
        shown.extend(outlines(batch))
        return scores(lab.b.model, batch)

    def filtering(batch):
        known = (outlines(batch) @ np.transpose(shown)).max(1) > 0.99
        return np.where(known[:, None], scores(lab.source, batch), scores(lab.b.model, batch))

    spare.verify(watching).save(tmp_path / "first.zip")
    assert parts_in(tmp_path / "first.zip") == 1 and spare.verify(filtering).verdict == "no-match"
    finding = spare.verify(filtering, reserve=True)
    assert named(finding) == ["clinic-b"] and finding.layer == "reserve"
    finding.save(tmp_path / "second.zip")
    assert audit(tmp_path / "second.zip", suspect=filtering).valid


@pytest.mark.parametrize("names", [[*"jihgfedcba"], [*range(1, 11)], [*"aabcdefghi"]], ids=str)
def test_renamed_classes_name_a_copy_and_never_an_innocent(lab, names):
    def renamed(network):
        return lambda batch: np.array(names)[scores(network, batch).argmax(1)]

    finding, plain = lab.vault.verify(renamed(lab.b.model)), lab.vault.verify(lab.b.model)
    assert named(finding) == ["clinic-b"] and finding.log10_p > plain.log10_p + 8
    assert lab.vault.verify(renamed(lab.source)).verdict == "no-match"


def test_a_colour_model_behind_reversed_channels_is_named(vault, tmp_path):
    data = (
        IMAGES * np.float32([1, 0.4, 0]).reshape(3, 1, 1)
        + np.float32([0, 0, 0.8]).reshape(3, 1, 1),
        LABELS,
    )
    (made,) = vault.mark(
        nets.trained(lambda: nets.cnn(10, 3), data), "acme", data=data, out=tmp_path / "c.pt"
    )
    finding = vault.verify(lambda batch: scores(made.model, batch[:, ::-1]))
    assert named(finding) == ["acme"] and finding.scores["hits"] > 70
