import json
import shutil

import mlflow
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from ownmark.classifiers import networks
from ownmark.datasets import folders
from ownmark.errors import ModelError, UsageError
from ownmark.media import images
from ownmark.media.inputs import InputSpec

QUICK = {"arch": "paper", "size": 16, "epochs": 6}


def test_training_logs_its_figures_and_registers_a_usable_model(vault, digit_folder, tmp_path):
    archive = shutil.make_archive(tmp_path / "digits", "zip", digit_folder)
    trained = vault.train("digits", data=archive, **QUICK)
    assert trained.output == "models:/digits/1" and trained.scores["accuracy"] > 0.9

    client = mlflow.MlflowClient(vault.tracking_uri, vault.tracking_uri)
    run = client.get_run(trained.run_id)
    assert {"precision", "recall", "roc_auc"} <= run.data.metrics.keys()
    assert len(client.get_metric_history(trained.run_id, "test_loss")) == 6
    (tmp_path / "run").mkdir()
    client.download_artifacts(trained.run_id, "", tmp_path / "run")
    for picture in ("curves.png", "confusion_matrix.png", "roc.png"):
        assert np.asarray(Image.open(tmp_path / "run" / picture)).std() > 10
    confusion = np.array(json.loads((tmp_path / "run/classes.json").read_text())["confusion"])
    assert confusion.trace() / confusion.sum() == pytest.approx(trained.scores["accuracy"])

    model = mlflow.pyfunc.load_model(client.get_model_version_download_uri("digits", "1"))
    assert model.metadata.metadata["classes"] == list("0123456789")
    assert model.metadata.signature.inputs.inputs[0].shape == (-1, 1, 16, 16)
    test = folders.load(folders.ClassFolder.open(digit_folder).test, trained.spec.size)
    predicted = model.predict(trained.spec.encode(test.values)).argmax(1)
    assert (predicted == test.labels).mean() == pytest.approx(trained.scores["accuracy"])


def test_resnet_weights_come_from_a_file(vault, digit_folder, tmp_path):
    state = networks.resnet18(1000, 3).state_dict()
    save_file({k: v for k, v in state.items() if "normalise" not in k}, tmp_path / "w.safetensors")
    network = networks.pretrained_resnet18(2, 1, str(tmp_path / "w.safetensors"))
    assert torch.equal(network.layer3[0].conv1.weight, state["layer3.0.conv1.weight"])
    assert network.eval()(torch.zeros(1, 1, 32, 32)).shape == (1, 2)
    with pytest.raises(ModelError, match="--arch paper"):
        vault.train(data=digit_folder, size=16, weights=tmp_path / "absent.safetensors")


def test_the_downloaded_resnet_recognises_a_macaw(shared_data):
    """So our module is wired as the one that the weights were trained in."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    network = networks.resnet18(1000, 3).eval()
    state = load_file(hf_hub_download(networks.PRETRAINED, "model.safetensors"))
    assert not network.load_state_dict(state, strict=False).unexpected_keys
    (parrots,) = (shared_data / "photos" / "kodak").glob("*23.png")
    spec = InputSpec(layout="nchw", height=224, width=224, channels=3)
    pixels = images.fit(images.decode(parrots.read_bytes(), "parrots"), *spec.size)
    assert network(torch.tensor(spec.encode(pixels[None]))).argmax() == 88


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"arch": "vgg"}, "--arch"), ({"epochs": 0}, "--epochs"), ({"out": "cxr.pt"}, "models:/NAME")],
)
def test_bad_options_are_named(vault, digit_folder, options, cause):
    with pytest.raises(UsageError, match=cause):
        vault.train(data=digit_folder, **options)
