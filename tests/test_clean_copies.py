"""No copy, of any scheme, holds its unmarked source, a secret or a path of the owner's."""

import base64
import copy
import io
import socket
import sys
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import nets
import numpy as np
import pdfs
import pictures
import pikepdf
import pytest
import torch
from nets import named
from PIL import Image
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from tables import customers, split
from unpacking import unpacked

from ownmark.datasets.synthetic import minutes
from ownmark.media.models import live
from ownmark.media.models.base import MLFLOW
from ownmark.media.models.files import ModelFile
from ownmark.platform.home import Home
from ownmark.registry import draws
from ownmark.registry.records import Draw, Patterns
from ownmark.schemes import SCHEMES

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit:DeprecationWarning")

DIGITS = nets.digits()
KEY = np.random.default_rng(0).bytes(32).hex()  # The usual one counts up, as many tables do.
BLANK = np.zeros_like(DIGITS[0][:2])


@dataclass
class Sample:
    source: object
    suffix: str
    originals: list  # Bytes of the unmarked source, none of which a copy may hold.
    options: dict = field(default_factory=dict)


class WithAverage(torch.nn.Module):
    """It carries a second set of weights, as a model that kept a moving average does."""

    def __init__(self, network):
        super().__init__()
        self.network, self.average = network, copy.deepcopy(network)
        self.register_buffer("shadow", network[1][0].weight.detach().clone())

    def forward(self, images):
        return self.network(images)


@cache
def trained(side=nets.SIDE):
    return nets.trained(nets.cnn, nets.digits(side=side))


def network(folder, side=nets.SIDE):
    middle = trained(side)[1][0].weight.detach().numpy().tobytes()
    return Sample(WithAverage(trained(side)), ".pt2", [middle], {"data": nets.digits(side=side)})


def estimator(folder):
    data = split(customers(), True)
    forest = RandomForestClassifier(12, random_state=0).fit(*data)
    source = make_pipeline(FixedThresholdClassifier(forest), memory=str(folder)).fit(*data)
    trees = [each.tree_.value.tobytes() for each in forest.estimators_]
    return Sample(source, ".pkl", trees, {"data": data})


def photo(folder):
    pixels = pictures.photo(3)
    Image.fromarray(pixels).save(preview := io.BytesIO(), "JPEG", quality=30)
    xmp = b"<x><a:preview>%s</a:preview></x>" % base64.b64encode(preview.getvalue())
    source = pictures.save(folder / "proof.jpg", pixels, quality=95, xmp=xmp)
    return Sample(source, ".jpg", [preview.getvalue()])


def scene(folder):
    values = pictures.bands()
    Image.fromarray(pictures.photo(3)[::4, ::4]).save(preview := io.BytesIO(), "PNG")
    text = base64.b64encode(preview.getvalue()).decode()
    source = pictures.save_scene(folder / "s.tif", values, lambda s: s.update_tags(BROWSE=text))
    return Sample(source, ".tif", [preview.getvalue()])


def document(folder):
    original = pdfs.typeset(folder / "original.pdf", minutes(1, 4)).read_bytes()
    with pikepdf.open(io.BytesIO(original)) as pdf:
        pdf.attachments["original.pdf"] = pikepdf.AttachedFileSpec(pdf, original)
        pdf.save(source := folder / "minutes.pdf")
        return Sample(source, ".pdf", [original, pdf.pages[0].Contents.read_bytes()])


SAMPLES = {
    "trigger": [network, estimator],
    "wm-class": [partial(network, side=28)],
    "ring": [photo, scene],
    "rdwt": [photo],
    "font": [document],
}


def of_the_machine(folder):
    places = folder, Path(__file__).parent, Path(sys.prefix), Path(sys.base_prefix, "lib")
    host = socket.gethostname()  # A short one would be found in any bytes by chance.
    return [*map(bytes, places), bytes(Path.home()) + b"/", *[host.encode()] * (len(host) > 7)]


def secrets(vault):
    """Every key, as bytes and as hex, and the end of every set of patterns."""
    home = Home(vault.path, None, None)
    key, ledger = home.key(), home.ledger()
    patterns, drawn = ledger.find(Patterns), ledger.find(Draw)
    keys = [key, key.derive("signing"), *(each.key(key) for each in (*patterns, *drawn))]
    keys += [draws.drawing_key(key, each.name, source=each.source) for each in patterns]
    forms = [form for each in keys for form in (each.secret, each.secret.hex().encode())]
    return forms + [draws.unseal(key, ledger, each)[-256:] for each in patterns]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_copy_holds_no_original_no_secret_and_no_path(scheme, new_vault, tmp_path_factory):
    for make in SAMPLES[scheme]:
        vault, folder = (
            new_vault(KEY),
            tmp_path_factory.mktemp("own"),
        )
        sample = make(folder)
        if isinstance(sample.source, Path):
            assert all(each in unpacked(sample.source) for each in sample.originals)
        out = folder / f"copy{sample.suffix}"
        (made,) = vault.mark(sample.source, "acme-ltd", scheme=scheme, out=out, **sample.options)
        content = unpacked(out)
        forbidden = [*sample.originals, *secrets(vault), *of_the_machine(folder.parent)]
        assert not [each[:60] for each in forbidden if each in content], make
        assert made.notes and named(vault.verify(out)) == ["acme-ltd"]


def test_the_spare_weights_of_a_network_hold_the_mark(vault, tmp_path):
    (made,) = vault.mark(WithAverage(trained()), "acme", data=DIGITS, out=tmp_path / "copy.pt")
    assert named(vault.verify(made.model.average)) == ["acme"]


def pickled_by_value():
    class Branching(nets.Tutorial):
        def forward(self, images):
            return super().forward(images)

    return Branching()


def hub_model(folder):
    import transformers

    config = transformers.ResNetConfig(num_channels=1, hidden_sizes=[16], depths=[1])
    transformers.ResNetForImageClassification(config).save_pretrained(folder / "source")
    size = {"height": nets.SIDE, "width": nets.SIDE}
    transformers.ViTImageProcessorPil(size=size).save_pretrained(folder / "source")
    return ModelFile.inspect(folder / "source", "source").model().native


def keras_model(folder):
    import keras

    layers = [keras.layers.Flatten(), keras.layers.Dense(3)]
    return keras.Sequential([keras.Input(BLANK.shape[1:]), *layers])


EXPORTS = {
    "torch": (lambda _: nets.Wrapped(nets.cnn()), [".onnx", ".pt2", ".pt", ".safetensors", MLFLOW]),
    "TorchScript": (lambda _: torch.jit.script(nets.Tutorial()), [".onnx", MLFLOW]),
    "pickled class": (lambda _: pickled_by_value(), [MLFLOW]),
    "Hugging Face": (hub_model, ["", MLFLOW]),
    "Keras": (keras_model, [".keras", ".h5", ".onnx", MLFLOW]),
}


@pytest.mark.parametrize("kind", EXPORTS)
def test_no_format_of_a_model_records_the_owners_paths_or_source_lines(kind, tmp_path):
    build, suffixes = EXPORTS[kind]
    model = live.adapted(build(tmp_path), kind).clone().cleaned(BLANK)
    forbidden = [*of_the_machine(tmp_path), b"if self.before else", b"images.max() > 100"]
    for suffix in suffixes:
        model.save(path := tmp_path / f"copy{suffix.replace(MLFLOW, '-mlflow')}", BLANK, suffix)
        content = unpacked(path)
        assert not [each for each in forbidden if each in content], suffix
        saved = model.with_weights(path) or ModelFile.inspect(path, "copy")
        expected = model.classifier().answer(BLANK)
        assert np.allclose(saved.classifier().answer(BLANK), expected, atol=1e-4)
