"""A torch copy keeps no unmarked weights and no path in its plain attributes."""

import copy
import io
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import mlflow
import nets
import numpy as np
import pytest
import torch
from nets import named
from torch import nn
from unpacking import unpacked

from ownmark.errors import ModelError, OutputError
from ownmark.media.models import live
from ownmark.media.models.base import MLFLOW

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit:DeprecationWarning")

DIGITS = nets.digits()
BATCH, PATH = DIGITS[0][:8], "/home/owner/secret-project/best.ckpt"


class Keeper(nn.Module):
    """It branches on its input, so MLflow has to pickle it."""

    def __init__(self, network, **kept):
        super().__init__()
        self.network, self.settings = network, {"scale": 255.0}
        self.offset = torch.full((1, nets.SIDE, nets.SIDE), 3.0).repeat(5, 1, 1)
        vars(self).update(kept)

    def forward(self, images):
        if images.max() > 100:
            images = (images - self.offset[0]) / self.settings["scale"]
        return self.network(images)


@cache
def trained():
    return nets.trained(nets.cnn, DIGITS)


def state():
    return copy.deepcopy(trained().state_dict())


def serialised():
    torch.save(state(), file := io.BytesIO())
    return file


def stepped_optimiser():
    network = copy.deepcopy(trained())
    optimiser = torch.optim.Adam(network.parameters(), 0)
    network(torch.from_numpy(BATCH)).sum().backward()
    optimiser.step()
    return optimiser


def closure():
    best = state()
    return lambda: best


def cleaned(module):
    """The weights are moved first, as marking would move them."""
    model = live.adapted(module, "net").clone()
    model.assign({name: 1.01 * each for name, each in model.weights().items()})
    expected = [model.classifier().answer(each) for each in (BATCH, 255 * BATCH)]
    model = model.cleaned(BATCH)
    assert np.array_equal([model.classifier().answer(e) for e in (BATCH, 255 * BATCH)], expected)
    return model


def leaks(path):
    content = unpacked(path)
    row = trained()[4].weight.detach().numpy()[0]
    forms = [row.tobytes(), row.tobytes().decode("latin-1").encode(), b"secret-project"]
    return [each[:20] for each in [*forms, row[:1].astype(">f8").tobytes()] if each in content]


KEPT = {
    "state": lambda: {"best": state()},
    "arrays": lambda: {"best": ({n: w.numpy() for n, w in state().items()},)},
    "numbers": lambda: {"best": [each.tolist() for each in state().values()]},
    "vector": lambda: {"best": nn.utils.parameters_to_vector(trained().parameters()).detach()},
    "object": lambda: {"stopper": SimpleNamespace(history=[{"state": state()}], file=Path(PATH))},
    "module": lambda: {"teacher": [copy.deepcopy(trained())]},
    "optimiser": lambda: {"optimiser": stepped_optimiser()},
    "bytes": lambda: {"best": serialised()},
    "closure": lambda: {"restore": closure()},
    "beside a setting": lambda: {"settings": {"scale": 255.0, "best": state(), "file": PATH}},
    "command": lambda: {"command": ("train.py", f"--resume={PATH}")},
}


@pytest.mark.parametrize("kind", KEPT)
def test_what_a_plain_attribute_keeps_is_dropped_and_named(kind, tmp_path):
    source = Keeper(trained(), **(kept := KEPT[kind]()))
    model = cleaned(source)
    model.save(tmp_path / "copy", BATCH[:2], MLFLOW)
    assert not leaks(tmp_path / "copy")
    ((name, value),) = kept.items()
    assert model.notes and all(f"attribute {name} " in note for note in model.notes)
    assert getattr(source, name) is value


def test_a_lambda_does_not_bring_the_source_that_it_closes_over(tmp_path):
    class Scaling(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.gain = Keeper(trained()), 2
            self.scaled = lambda scores: scores * self.gain

        def forward(self, images):
            return self.scaled(self.inner(images))

    cleaned(source := Scaling()).save(tmp_path / "copy", BATCH[:2], MLFLOW)
    assert not leaks(tmp_path / "copy") and source.scaled.__closure__[0].cell_contents is source


def test_settings_and_labels_stay():
    kept = {"labels": ["/m/01g317", "cat/dog"], "mean": np.ones(3), "url": "https://a.org/data/b"}
    model = cleaned(Keeper(trained(), **kept))
    assert not model.notes and all(np.array_equal(vars(model.native)[n], kept[n]) for n in kept)


def test_torchscript_loses_its_attributes_too(tmp_path):
    scripted = torch.jit.script(Keeper(trained(), best=dict(state()), file=PATH))
    model = cleaned(scripted)
    model.save(tmp_path / "copy", BATCH[:2], MLFLOW)
    assert not leaks(tmp_path / "copy") and len(model.notes) == 2 and scripted.file == PATH


def test_unmarked_weights_that_it_answers_through_are_refused():
    class Pair(Keeper):
        def forward(self, images):
            return self.network(images) + self.others[0](images)

    with pytest.raises(ModelError, match="plain attribute others"):
        cleaned(Pair(trained(), others=[copy.deepcopy(trained())]))


def test_a_class_that_is_pickled_by_value_brings_no_weights_and_no_path(tmp_path):
    best = state()

    class Saving(Keeper):
        def save(self):
            torch.save(self.state_dict(), "/home/owner/secret-project/last.ckpt")

    class Restoring(Keeper):
        def restore(self):
            self.network.load_state_dict(best)

    cleaned(Saving(trained())).save(tmp_path / "saving", BATCH[:2], MLFLOW)
    assert not leaks(tmp_path / "saving")
    with pytest.raises(OutputError, match="Restoring would be pickled with unmarked weights"):
        cleaned(Restoring(trained())).save(tmp_path / "restoring", BATCH[:2], MLFLOW)


def test_a_registered_copy_and_the_live_one_are_both_clean(vault, tmp_path):
    source = Keeper(trained(), best=state(), file=PATH)
    (made,) = vault.mark(source, "acme", data=DIGITS, out="models:/kept")
    client = mlflow.MlflowClient(vault.tracking_uri, vault.tracking_uri)
    location = client.get_model_version_download_uri("kept", "1")
    folder = mlflow.artifacts.download_artifacts(
        location, dst_path=tmp_path / "copy", tracking_uri=vault.tracking_uri
    )
    assert not leaks(Path(folder)) and len(made.notes) == 2
    assert (made.model.best, made.model.file) == (None, "") and source.best and source.file
    assert named(vault.verify(made.output)) == ["acme"]
