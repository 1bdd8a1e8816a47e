"""The scikit-learn adapter. Of a pipeline, only the last step learns."""

import copy
import pickle
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special
from sklearn.base import is_classifier, is_regressor
from sklearn.neural_network import MLPClassifier

from ownmark.errors import ModelError, cause, require
from ownmark.media.classifier import Classifier
from ownmark.media.inputs import Batch, is_frame, rows_of
from ownmark.media.models import onnx_models, sklearn_cleaning, sklearn_parts
from ownmark.media.models.base import MLFLOW, Array, Estimator, Layer, Model, Network, Pass
from ownmark.media.models.sklearn_parts import steps

# Each activation, and its slope given its output.
_ACTIVATIONS: dict[str, tuple[Any, Any]] = {
    "relu": (lambda x: np.maximum(x, 0), lambda y: y > 0),
    "tanh": (np.tanh, lambda y: 1 - y**2),
    "logistic": (special.expit, lambda y: y * (1 - y)),
    "identity": (lambda x: x, lambda y: 1),
}


def adapt(native: Any, name: str) -> Model:
    if is_regressor(native):
        raise ModelError(f"{name} is a regression model. Only classifiers have labels to mark.")
    if not (is_classifier(native) and hasattr(native, "classes_")):
        raise ModelError(f"{name} is not a fitted classifier.")
    if not isinstance(native.classes_, np.ndarray):
        raise ModelError(f"{name} predicts several targets at once, and only one is supported.")
    perceptron = isinstance(steps(native)[-1], MLPClassifier)
    kind = Perceptron if perceptron and not sklearn_parts.has_threshold(native) else Refittable
    return kind(native, name, tuple(map(str, native.classes_)))


@dataclass(frozen=True)
class _Fitted(Model):
    SUFFIXES = (".joblib", ".pkl", ".pickle", ".skops", ".onnx", MLFLOW)
    labelled = True

    @property
    def last(self) -> Any:
        return steps(self.native)[-1]

    def classifier(self) -> Classifier:
        def predict(batch: Batch) -> Any:
            with warnings.catch_warnings(action="ignore"):
                return self._answer(batch)

        names = getattr(self.native, "feature_names_in_", None)
        shape = (None, getattr(self.native, "n_features_in_", None))
        return Classifier(
            self.name, predict, shape, columns=None if names is None else tuple(names)
        )

    def clone(self) -> Self:
        return replace(self, native=copy.deepcopy(self.native))

    def members(self) -> list[Model]:
        found = []
        for each in sklearn_cleaning.classifiers_in(self.native):
            with suppress(ModelError, AttributeError):  # No copy is of a kind that is unsupported.
                found.append(adapt(each, self.name))
        return found

    def _answer(self, batch: Batch) -> Any:
        """What `predict` says, which an SVM's probabilities may contradict."""
        return self.native.predict(batch)[:, None] == self.native.classes_

    def _transformed(self, batch: Batch) -> Any:
        with warnings.catch_warnings(action="ignore"):
            for step in steps(self.native)[:-1]:
                batch = step.transform(batch)
        return batch

    def _write(self, path: Path, suffix: str, blank: Batch) -> None:
        if suffix == ".onnx":
            onnx_models.finish(self._onnx(blank), path, self.classes)
        elif suffix == MLFLOW:
            self._mlflow(path, blank)
        elif suffix == ".skops":
            import skops.io

            skops.io.dump(self.native, path)
        elif suffix == ".joblib":
            joblib.dump(self.native, path)
        else:
            path.write_bytes(pickle.dumps(self.native))

    def _onnx(self, blank: Batch) -> Any:
        """One matrix, unless a step picks columns by name."""
        require("skl2onnx", "Writing a scikit-learn model as ONNX")
        from skl2onnx import to_onnx
        from skl2onnx.common import data_types as types

        takes = [("rows", types.FloatTensorType([None, blank.shape[1]]))]
        if is_frame(blank) and hasattr(steps(self.native)[0], "transformers_"):
            kinds = {"U": types.StringTensorType, "i": types.Int64TensorType}
            takes = [
                (name, kinds.get(kind.kind, types.FloatTensorType)([None, 1]))
                for name, (kind, *_) in (rows_of(blank).dtype.fields or {}).items()
            ]
        proto = to_onnx(self.native, initial_types=takes, options={"zipmap": False}, name="model")
        if hasattr(self.last, "support_vectors_"):  # its scores may contradict its label
            del proto.graph.output[1:]
        return proto

    def _mlflow(self, folder: Path, blank: Batch) -> None:
        import mlflow.sklearn
        import skops.io
        from mlflow.models import infer_signature

        from ownmark.media.models import packaging

        stated = packaging.described(self.classes, "scikit-learn", "skops", "pandas")
        example = blank if is_frame(blank) else blank.astype(np.float64)
        stated["signature"] = infer_signature(example, self.native.classes_[:2])
        own = skops.io.get_untrusted_types(data=skops.io.dumps(self.native))
        mlflow.sklearn.save_model(self.native, folder, skops_trusted_types=own, **stated)


class Refittable(_Fitted, Estimator):
    """Forests, boosted trees, SVMs, neighbours: whatever has no gradients."""

    def digest(self) -> str:
        return sklearn_parts.digest(self.native)

    @property
    def fitted_rows(self) -> int | None:
        return sklearn_parts.fitted_rows(self.native)

    def refitted(
        self, batch: Batch, labels: NDArray[np.int64], counts: NDArray[np.int64], roomy: bool
    ) -> Self:
        model = self.clone()
        native, last = model.native, model.last
        notes = sklearn_cleaning.drop_caches(native) + sklearn_cleaning.thaw(last)
        stated = last.get_params()
        lifted = sklearn_parts.roomier(stated) if roomy else {}
        if lifted := {name: value for name, value in lifted.items() if value != stated[name]}:
            last.set_params(**lifted)
            notes.append(f"To hold the mark, its limits are lifted: {', '.join(lifted)}.")
        passing = sklearn_parts.passing_settings(last)
        rows = np.arange(len(labels)).repeat(counts)  # not all take weights, and some only slowly
        values = self._transformed(batch.iloc[rows] if is_frame(batch) else batch[rows])
        try:
            with warnings.catch_warnings(action="ignore"):
                last.set_params(**passing)
                changed = sklearn_cleaning.watch(native)
                last.fit(values, last.classes_[labels[rows]])
        except Exception as error:  # the estimator may be somebody else's code
            raise ModelError(f"{self.name} cannot be fitted anew: {cause(error)}") from error
        unmarked = sklearn_cleaning.unmarked_in(native, changed)
        last.set_params(**{name: stated[name] for name in passing})
        notes += sklearn_cleaning.unfit(native, unmarked, batch[:8], self.name)
        return replace(model, notes=tuple(dict.fromkeys(notes)))


class Perceptron(_Fitted, Network):
    """An MLPClassifier, with its backward pass spelled out."""

    def classifier(self) -> Classifier:
        return replace(super().classifier(), weights=self.matrices)

    def cleaned(self, batch: Batch) -> Self:
        native, last = self.native, self.last
        last._best_coefs, last._best_intercepts = copy.deepcopy((last.coefs_, last.intercepts_))
        unmarked = sklearn_cleaning.unmarked_in(native, lambda each: each is last)
        notes = sklearn_cleaning.drop_caches(native)
        notes += sklearn_cleaning.unfit(native, unmarked, batch, self.name)
        return replace(self, notes=tuple(dict.fromkeys(notes)))

    def weights(self, names: Collection[str] | None = None) -> dict[str, Array]:
        own = self._parameters()
        return {name: own[name].astype(np.float32) for name in (own if names is None else names)}

    def assign(self, weights: Mapping[str, Array]) -> None:
        own = self._parameters()
        for name, values in weights.items():
            own[name][...] = values

    def layers(self, batch: Batch) -> list[Layer]:
        return [Layer(f"coefs.{n}", True, True, w.size) for n, w in enumerate(self.last.coefs_)]

    def run(
        self,
        batch: Batch,
        taps: Collection[str] = (),
        train: Collection[str] = (),
        training: bool = False,
    ) -> Pass:
        last, given = self.last, self._transformed(batch)
        activate, slope = _ACTIVATIONS[last.activation]
        values = np.asarray(given.toarray() if sparse.issparse(given) else given, np.float32)
        inputs = {}
        for n, (weight, bias) in enumerate(zip(last.coefs_, last.intercepts_, strict=True)):
            inputs[f"coefs.{n}"] = values = activate(values) if n else values
            values = (values @ weight + bias).astype(np.float32)

        def gradients(by_scores: Array, by_inputs: Mapping[str, Array]) -> dict[str, Array]:
            found: dict[str, Array] = {}
            delta = by_scores
            for n, (name, seen) in reversed(list(enumerate(inputs.items()))):
                found |= {name: delta.T @ seen, f"intercepts.{n}": delta.sum(0)}
                back = delta @ last.coefs_[n].T + np.reshape(
                    by_inputs.get(name, 0 * seen), seen.shape
                )
                delta = (back * slope(seen)).astype(np.float32)
            return {name: found[name] for name in train}

        return Pass(values, {name: inputs[name] for name in taps}, gradients)

    def _answer(self, batch: Batch) -> Any:
        return self.native.predict_proba(batch)

    def _parameters(self) -> dict[str, Any]:
        """Views of the estimator's own arrays."""
        last = self.last
        kinds = {"coefs": last.coefs_, "intercepts": last.intercepts_}
        return {f"{k}.{n}": each.T for k, listed in kinds.items() for n, each in enumerate(listed)}
