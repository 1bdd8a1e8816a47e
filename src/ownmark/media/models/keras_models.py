"""The Keras 3 adapter. Any backend answers queries, and TensorFlow learns a mark."""

import random
import shutil
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FunctionType
from typing import Any, Self

import keras
import numpy as np

from ownmark.errors import ModelError, cause, require
from ownmark.media.classifier import Classifier, main_output
from ownmark.media.inputs import Batch
from ownmark.media.models import onnx_models, source_paths
from ownmark.media.models.base import MLFLOW, Array, Layer, Network, Pass, digest_of

# From Keras's order of a kernel's axes to ours, and back.
_OURS = {2: (1, 0), 4: (3, 2, 0, 1)}
_THEIRS = {2: (1, 0), 4: (2, 3, 1, 0)}


@dataclass(frozen=True)
class KerasModel(Network):
    traced: bool = False  # whether it learns as a TensorFlow graph, as its clones then do

    SUFFIXES = (".keras", ".h5", ".onnx", MLFLOW)

    def classifier(self) -> Classifier:
        inputs = getattr(self.native, "inputs", None) or []
        if len(inputs) > 1:
            raise ModelError(
                f"{self.name} takes {len(inputs)} inputs. Only a model that takes one batch of "
                "images or of rows is supported."
            )
        shape = inputs[0].shape if inputs else None
        return Classifier(
            self.name, lambda batch: _array(self._call(batch)), shape, weights=self.matrices
        )

    def clone(self) -> Self:
        try:
            with seeds_kept():
                twin = keras.models.clone_model(self.native)
                if not twin.built:
                    twin.build_from_config(self.native.get_build_config())
                twin.set_weights(self.native.get_weights())
                for layer in twin._flatten_layers():
                    if isinstance(layer, keras.layers.Normalization):
                        layer.finalize_state()  # or it goes on with a mean of 0 and a variance of 1
                if self.native.compiled:
                    twin.compile_from_config(self.native.get_compile_config())
        except Exception as error:  # its layers are somebody else's code
            raise ModelError(
                f"{self.name} cannot be copied: {cause(error)} Each custom layer needs a "
                "get_config, and the model must have been called once."
            ) from error
        if not (self.traced or self._alike(twin)):
            raise ModelError(
                f"A clone of {self.name} answers differently. Does a layer keep something outside "
                "its weights and its get_config, or draw at random?"
            )
        return replace(self, native=twin)

    def quickened(self, batch: Batch) -> Self:
        plain = self.clone()
        quick, scores = replace(plain, traced=True), plain.run(batch).scores
        with suppress(Exception):  # a custom layer may need the values that a graph withholds
            if np.allclose(quick.run(batch).scores, scores, 1e-3, 1e-3 * scores.std()):
                return quick
        return plain

    def weights(self, names: Collection[str] | None = None) -> dict[str, Array]:
        own = self._variables
        return {name: _ours(own[name]).copy() for name in (own if names is None else names)}

    def assign(self, weights: Mapping[str, Array]) -> None:
        for name, values in weights.items():
            axes = _THEIRS.get(values.ndim, range(values.ndim))
            self._variables[name].assign(values.transpose(*axes))

    def digest(self) -> str:
        return digest_of(self.native.get_weights())

    def layers(self, batch: Batch) -> list[Layer]:
        with self._watching(self._plain) as seen:
            self._call(batch)
        found = []
        for name, (given, output) in seen.items():
            layer = self._plain[name]
            width = np.prod(layer.kernel.shape[:-1])
            products = float(np.prod(output.shape) * width / len(batch))
            found.append(Layer(name, True, given.shape[0] == len(batch), products))
            if isinstance(layer, keras.layers.Conv2D):
                reach = np.multiply(np.subtract(layer.kernel_size, 1), layer.dilation_rate)
                rows, columns = (reach // 2 * (layer.padding == "same")).tolist()
                found[-1] = replace(
                    found[-1], padding=(rows, columns), dilation=layer.dilation_rate
                )
        return found

    def run(
        self,
        batch: Batch,
        taps: Collection[str] = (),
        train: Collection[str] = (),
        training: bool = False,
    ) -> Pass:
        if (backend := keras.backend.backend()) != "tensorflow":
            raise ModelError(f"Keras runs on {backend}. To mark, set KERAS_BACKEND=tensorflow.")
        import tensorflow as tf

        weights = [self._variables[name].value for name in train]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(weights)
            scores, inputs = self._forward(batch.shape, tuple(taps), tuple(train), training)(
                tf.constant(batch, tf.float32)
            )

        def gradients(by_scores: Array, by_inputs: Mapping[str, Array]) -> dict[str, Array]:
            ends = [(scores, by_scores), *((inputs[n], g) for n, g in by_inputs.items())]
            given = [tf.reshape(tf.cast(g, end.dtype), end.shape) for end, g in ends]
            found = tape.gradient([end for end, _ in ends], weights, given, "zero")
            return dict(zip(train, map(_ours, map(tf.convert_to_tensor, found)), strict=True))

        return Pass(
            _array(scores), {name: _array(each) for name, each in inputs.items()}, gradients
        )

    def cleaned(self, batch: Batch) -> Self:
        """A lambda is saved as its code, which has the path of its file."""
        for layer in self.native._flatten_layers():
            for each in vars(layer).values():
                if isinstance(each, FunctionType) and each.__name__ == "<lambda>":
                    each.__code__ = source_paths.without_folder(each.__code__)
        return self

    def with_weights(self, path: Path) -> Self | None:
        """Custom layers that nobody registered would stop the whole file from loading."""
        if path.suffix not in (".keras", ".h5"):
            return None
        twin = self.clone()
        twin.native.load_weights(path)
        return twin

    def _write(self, path: Path, suffix: str, blank: Batch) -> None:
        answers = _array(self._call(blank))  # a model that was never called does not export
        if suffix == ".onnx":
            require("tf2onnx", "Writing a Keras model as ONNX")
            import onnx

            takes = [
                keras.InputSpec(shape=(None, *blank.shape[1:]), dtype="float32", name="images")
            ]
            self.native.export(path, format="onnx", input_signature=takes, verbose=False)
            onnx_models.finish(onnx.load(path), path, self.classes)
        elif suffix == MLFLOW:
            import mlflow.keras

            from ownmark.media.models import packaging

            stated = packaging.described(self.classes, "keras", keras.backend.backend())
            signature = packaging.signature(blank, answers)
            mlflow.keras.save_model(self.native, str(path), signature=signature, **stated)
        else:
            self.native.save(path)

    def _alike(self, twin: Any) -> bool:
        """Where it states the shape of its input."""
        shape = self.classifier().shape
        if not (shape and all(shape[1:])):
            return True
        batch = np.random.default_rng(0).random([size or 2 for size in shape], np.float32)
        theirs = main_output(twin(batch, training=False), self.name)
        return np.allclose(_array(theirs), _array(self._call(batch)), 1e-3, 1e-4, equal_nan=True)

    def _call(self, batch: Batch, training: bool = False) -> Any:
        return main_output(self.native(batch, training=training), self.name)

    @cached_property
    def _forward(self) -> Callable[..., Any]:
        return cache(self._new_forward)

    def _new_forward(
        self, shape: tuple[int, ...], taps: tuple[str, ...], train: tuple[str, ...], training: bool
    ) -> Any:
        """A function from a batch to its scores and the inputs of the tapped layers."""
        import tensorflow as tf

        learning = {id(self._variables[name]) for name in train}
        rest = [each for each in self.native.variables if id(each) not in learning]

        def forward(batch: Any) -> tuple[Any, dict[str, Any]]:
            # A graph finds the gradient of all that it is given, wanted or not.
            held = [(each, tf.stop_gradient(each.value)) for each in rest]
            with keras.StatelessScope(held) as scope, self._watching(taps) as seen:
                scores = self._call(tf.stop_gradient(batch), training)
            for each in self.native.non_trainable_variables if training else ():
                if (updated := scope.get_current_value(each)) is not None:
                    each.assign(updated)
            inputs = {name: self._channels_first(name, seen[name][0]) for name in taps}
            return tf.reshape(getattr(scores, "_keras_logits", scores), (shape[0], -1)), inputs

        if not self.traced:
            return forward
        return tf.function(forward, autograph=False).get_concrete_function(tf.TensorSpec(shape))

    @cached_property
    def _variables(self) -> dict[str, Any]:
        """Frozen layers' too, but no running statistics. Named by place, as in any clone."""
        learned = ("kernel", "bias", "gamma", "beta")
        return {
            f"{place}.{each.name}": each
            for place, each in enumerate(self.native.weights)
            if each.trainable or each.name in learned
        }

    @cached_property
    def _plain(self) -> dict[str, Any]:
        """Dense and convolutional layers, by their kernel's name."""
        names = {id(variable): name for name, variable in self._variables.items()}
        return {
            names[id(layer.kernel)]: layer
            for layer in self.native._flatten_layers()
            if isinstance(layer, keras.layers.Dense | keras.layers.Conv2D)
            and getattr(layer, "groups", 1) == 1
            and layer.built
            and id(layer.kernel) in names
        }

    def _channels_first(self, name: str, given: Any) -> Any:
        last = getattr(self._plain[name], "data_format", None) == "channels_last"
        return keras.ops.transpose(given, (0, 3, 1, 2)) if last else given

    @contextmanager
    def _watching(self, names: Collection[str]) -> Iterator[dict[str, tuple[Any, Any]]]:
        """Yields each layer's input and output, in the order that they run."""
        seen: dict[str, tuple[Any, Any]] = {}

        def watch(name: str, layer: Any) -> None:
            call = layer.call

            def watched(given: Any, *args: Any, **kwargs: Any) -> Any:
                seen[name] = given, call(given, *args, **kwargs)
                return seen[name][1]

            vars(layer)["call"] = watched

        for name in names:
            watch(name, self._plain[name])
        try:
            yield seen
        finally:
            for name in names:
                del vars(self._plain[name])["call"]


def read(path: Path) -> object:
    """Keras goes by the suffix, which may be in capitals or missing."""
    with TemporaryDirectory() as scratch, seeds_kept():
        plain = Path(scratch, "model.keras" if zipfile.is_zipfile(path) else "model.h5")
        return keras.saving.load_model(shutil.copyfile(path, plain), compile=plain.suffix != ".h5")


@contextmanager
def seeds_kept() -> Iterator[None]:
    """Keras seeds each new layer from Python's own generator."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


def _array(tensor: Any) -> Array:
    return np.asarray(keras.ops.convert_to_numpy(tensor), np.float32)


def _ours(tensor: Any) -> Array:
    values = _array(tensor)
    return values.transpose(*_OURS.get(values.ndim, range(values.ndim)))
