"""A Hugging Face image classifier comes back as a folder that its library loads."""

from pathlib import Path

import nets
import pytest
import torch
from nets import named

from ownmark.errors import ModelError, OutputError, UnsafeModelError
from ownmark.media.listing import Listing

IMAGES, LABELS = nets.digits()
DIGITS = (2 * IMAGES - 1).repeat(3, 1), LABELS


@pytest.fixture(scope="module")
def transformers():
    import transformers

    return transformers


@pytest.fixture(scope="module")
def folder(transformers, tmp_path_factory):
    sizes = {
        "embedding_size": 16,
        "hidden_sizes": [32, 64],
        "depths": [1, 1],
        "layer_type": "basic",
    }
    config = transformers.ResNetConfig(**sizes, id2label={n: str(n) for n in range(10)})

    def loss(output, labels):
        return torch.nn.functional.cross_entropy(output.logits, labels)

    model = nets.trained(
        lambda: transformers.ResNetForImageClassification(config), DIGITS, loss=loss
    )
    model.save_pretrained(path := tmp_path_factory.mktemp("hub") / "digits")
    transformers.ViTImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained(path)
    return path


def test_a_folder(transformers, folder, vault, digit_folder, tmp_path):
    (made,) = vault.mark(folder, "acme inc.", data=digit_folder, out=tmp_path / "{to} copy")
    assert {each.name for each in Path(made.output).iterdir()} == {
        each.name for each in folder.iterdir()
    }
    stolen = transformers.pipeline("image-classification", made.output)
    assert stolen(str(next((digit_folder / "train/7").iterdir())))[0]["label"] == "7"
    assert [each.location for each in Listing.of([tmp_path]).items] == [made.output]
    assert named(vault.verify(made.output)) == named(vault.verify(stolen)) == ["acme inc."]
    assert vault.verify(folder).verdict == "no-match"
    with pytest.raises(OutputError, match="already exists"):
        vault.mark(folder, "acme inc.", data=digit_folder, out=made.output, force=True)
    Path(made.output, "README.md").write_text("Mine.")
    with pytest.raises(UnsafeModelError, match="Hugging Face"):
        vault.verify(made.output)


@pytest.mark.parametrize("out", ["copy.onnx", None])
def test_a_live_model(transformers, folder, vault, tmp_path, out):
    source = transformers.AutoModelForImageClassification.from_pretrained(folder)
    (made,) = vault.mark(source, "acme", name="net", data=DIGITS, out=out and tmp_path / out)
    assert type(made.model) is type(source)
    assert named(vault.verify(made.output)) == named(vault.verify(made.model)) == ["acme"]


def test_a_model_for_another_task_is_named(transformers, vault):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    with pytest.raises(ModelError, match="ResNetModel, not an image classifier"):
        vault.mark(transformers.ResNetModel(config), data=DIGITS)
