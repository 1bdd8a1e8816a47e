"""A Keras classifier, in any form, comes back as the same kind with a mark that reads."""

import random

import nets
import numpy as np
import pytest
import tables
from nets import named

from ownmark.datasets import arrays
from ownmark.errors import ModelError, UnsafeModelError
from ownmark.media.models import live

IMAGES, LABELS = nets.digits()
DIGITS = IMAGES.transpose(0, 2, 3, 1), LABELS


@pytest.fixture(scope="module")
def keras():
    import keras

    return keras


def network(keras, outputs=10, activation="softmax"):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    body = keras.Sequential(
        [layers.Conv2D(16, 3, 2, "same"), layers.BatchNormalization(momentum=0.9), layers.ReLU()]
    )
    images = keras.Input((16, 16, 1))
    features = layers.Flatten()(layers.Conv2D(32, 3, 2, "same", activation="relu")(body(images)))
    hidden = layers.Dropout(0.1)(layers.Dense(96, activation="relu")(features))
    model = keras.Model(images, layers.Dense(outputs, activation=activation)(hidden))
    loss = "sparse_categorical_crossentropy" if outputs > 1 else "binary_crossentropy"
    model.compile(keras.optimizers.Adam(3e-3), loss, metrics=["accuracy"])
    return model


@pytest.fixture(scope="module")
def source(keras):
    model = network(keras)
    model.fit(DIGITS[0][:1350], LABELS[:1350], epochs=6, verbose=0)
    return model


def test_a_live_model(keras, source, vault, tmp_path):
    before, seeds = source.get_weights(), random.getstate()
    (made,) = vault.mark(source, "acme", data=DIGITS, out=tmp_path / "copy.onnx")
    assert random.getstate() == seeds and all(map(np.array_equal, before, source.get_weights()))
    assert type(made.model) is type(source) and made.model.evaluate(*DIGITS, verbose=0)[1] > 0.9
    assert named(vault.verify(made.output)) == named(vault.verify(made.model)) == ["acme"]
    assert vault.verify(source).verdict == "no-match"

    made.model.save(tmp_path / "found.keras")
    with pytest.raises(UnsafeModelError, match="Keras file"):
        vault.verify(tmp_path / "found.keras")
    outcomes = vault.stress(made.model, data=DIGITS, only=["5 epochs at 1e-4", "60%", "int8"])
    assert [each.traced for each in outcomes] == [True] * 4
    assert all(each.kept > 0.85 and each.counts for each in outcomes)


@pytest.mark.parametrize("training", [False, True])
def test_a_graph_learns_as_the_eager_model_does(keras, source, training):
    body = keras.Model(source.input, source.layers[-3].output)  # without the dropout
    eager, batch = live.adapted(body, "net").clone(), DIGITS[0][:8]
    graph, (_, middle, last) = eager.quickened(batch), [each.name for each in eager.layers(batch)]
    passes = [each.run(batch, [last], [middle], training) for each in (eager, graph)]
    found = [each.gradients(each.scores, each.inputs)[middle] for each in passes]
    assert graph.traced and found[0].any()
    np.testing.assert_allclose(*found, atol=1e-4 * abs(found[0]).max())
    for each in (eager, graph):  # BatchNorm's statistics move only in training
        assert training != all(map(np.array_equal, each.native.get_weights(), body.get_weights()))


def test_a_layer_that_reads_its_values_still_learns(keras, source):
    class Limited(keras.Layer):
        def compute_output_shape(self, shape):
            return shape

        def call(self, images):
            return images / 255 if images.numpy().max() > 1 else images

    model, batch = keras.Sequential([keras.Input((16, 16, 1)), Limited(), source]), DIGITS[0][:8]
    quick = live.adapted(model, "net").quickened(batch)
    first = quick.layers(batch)[0].name
    seen = quick.run(batch, train=[first])
    assert not quick.traced and seen.gradients(seen.scores, {})[first].any()


def test_a_table_model_that_normalises_its_own_input(keras, vault, tmp_path):
    inputs, labels = tables.split(tables.customers(), numeric=True)
    rows, labels = 100 + 40 * inputs.to_numpy(np.float32), (labels == "yes").to_numpy(int)
    keras.utils.set_random_seed(0)
    (scaling := keras.layers.Normalization()).adapt(rows)
    hidden = [keras.layers.Dense(width, "relu") for width in (128, 64)]
    model = keras.Sequential(
        [keras.Input((31,)), scaling, *hidden, keras.layers.Dense(1, "sigmoid")]
    )
    model.compile("adam", "binary_crossentropy")
    model.fit(rows, labels, epochs=4, verbose=0)
    (made,) = vault.mark(model, "acme", data=(rows, labels), out=tmp_path / "copy.keras")
    assert made.quality["source_accuracy"] > 0.9 and named(vault.verify(made.output)) == ["acme"]
    assert ((made.model(rows).numpy()[:, 0] > 0.5) == labels).mean() > 0.9


def test_what_cannot_be_copied_or_fed_says_why(keras, source, vault):
    class Shifted(keras.Layer):
        shift = 0

        def call(self, images):
            return images + self.shift

    forgetful = keras.Sequential([keras.Input((16, 16, 1)), layer := Shifted(), source])
    layer.shift = 1
    inputs = [keras.Input((1,)), keras.Input((1,))]
    two = keras.Model(inputs, keras.layers.Dense(2)(keras.layers.Concatenate()(inputs)))
    for model, cause in ((forgetful, "clone of .* answers differently"), (two, "takes 2 inputs")):
        with pytest.raises(ModelError, match=cause):
            vault.mark(model, data=DIGITS)


def test_a_stream_gives_the_same_samples_however_it_is_shuffled(keras):
    import tensorflow as tf

    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 30

        def __getitem__(self, number):
            return rows[number::30], labels[number::30]

    rows, labels = np.arange(12_000.0).reshape(-1, 2), np.arange(6000) % 3
    stream = tf.data.Dataset.from_tensor_slices((rows, labels))
    inputs, found = arrays.read(Batches())
    assert len(np.unique(inputs, axis=0)) == 2560 and (inputs[:, 0] / 2 % 3 == found).all()
    for each in (stream, stream.shuffle(999).batch(64, drop_remainder=True).prefetch(1).repeat(3)):
        assert all(map(np.array_equal, arrays.read(each), (inputs, found)))


def test_from_a_file_into_the_registry(keras, source, vault, digit_folder, tmp_path):
    source.save(tmp_path / "net.h5")
    (made,) = vault.mark(
        (tmp_path / "net.h5").rename(tmp_path / "net.H5"), "acme", data=digit_folder
    )
    assert made.output == "models:/net-acme/1" and named(vault.verify(made.output)) == ["acme"]


def test_marking_while_it_trains(keras, vault, tmp_path):
    data = DIGITS[0], LABELS % 2
    lesson = vault.lesson("acme", name="parity", data=data, out=tmp_path / "copy.KERAS")
    model = network(keras, 1, "sigmoid")
    history = model.fit(*data, epochs=14, verbose=0, callbacks=[lesson.callback(every=1)]).history
    assert history["accuracy"][-1] > 0.9 and lesson.copy.quality["hits"] > 230
    assert named(vault.verify(lesson.copy.output)) == named(vault.verify(model)) == ["acme"]
