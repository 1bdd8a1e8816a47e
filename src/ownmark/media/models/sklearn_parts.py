"""What is inside a fitted scikit-learn classifier, however it is wrapped."""

import hashlib
import io
import pickle
from collections.abc import Mapping
from types import FunctionType
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neighbors import BallTree, KDTree
from sklearn.pipeline import Pipeline

_ROOMY = {"min_samples_leaf": 1, "min_samples_split": 2, "ccp_alpha": 0.0, "early_stopping": False}


def steps(native: Any) -> list[Any]:
    """Those of nested pipelines and searches, in order. What wraps a frozen model is no step."""
    if isinstance(native, Pipeline):
        given = (step for _, step in native.steps if step not in (None, "passthrough"))
        return [part for step in given for part in steps(step)]
    if isinstance(native, FrozenEstimator) or isinstance(
        getattr(native, "estimator", None), FrozenEstimator
    ):
        return steps(native.estimator) if hasattr(native, "classes_") else [native]
    return steps(native.best_estimator_) if hasattr(native, "best_estimator_") else [native]


def digest(native: Any) -> str:
    """Of the values that it holds. Its pickle will not do: no two of a forest are the same."""
    values = _Values(io.BytesIO())
    values.dump(native)
    return hashlib.sha256(b"".join(sorted(values.found))).hexdigest()


class _Values(pickle.Pickler):
    """Leaves out padding between fields, counts of queries, and generators that others share."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.found: set[bytes] = set()

    def persistent_id(self, part: Any) -> int | None:
        if isinstance(part, KDTree | BallTree):
            part = part.get_arrays()[0]
        if isinstance(part, np.ndarray) and not part.dtype.hasobject:
            fields = [part[name] for name in part.dtype.names] if part.dtype.names else [part]
            contents = [each.tobytes() for each in fields]
        elif isinstance(part, str | bytes | bytearray | int | float):
            contents = [repr(part).encode()]
        else:
            return 0 if isinstance(part, np.random.RandomState | FunctionType | type) else None
        self.found.update(hashlib.sha256(each).digest() for each in contents)
        return 0


def has_threshold(native: Any) -> bool:
    """Whether its label may not be its likeliest class."""
    inside = [native, *native.get_params().values()]
    return any(isinstance(e, FixedThresholdClassifier | TunedThresholdClassifierCV) for e in inside)


def fitted_rows(native: Any) -> int | None:
    """Few estimators state it, but most keep a count that shows it."""
    last = steps(native)[-1]
    if stated := getattr(last, "_n_samples", None) or getattr(last, "n_samples_fit_", None):
        return int(stated)
    if hasattr(last, "shape_fit_"):
        return int(last.shape_fit_[0])
    if hasattr(last, "tree_"):
        return int(last.tree_.n_node_samples[0])

    count, share = None, getattr(last, "subsample", None) or 1
    if hasattr(last, "_predictors"):
        count = last._predictors[0][0].nodes[0]["count"]
    if getattr(last, "do_early_stopping_", getattr(last, "n_iter_no_change", None)):
        share *= 1 - (last.validation_fraction or 0)
    members = getattr(last, "estimators_", [getattr(last, "estimator_", None)])
    if folds := getattr(last, "calibrated_classifiers_", None):
        members, share = [folds[0].estimator], 1 - 1 / len(folds) or 1
    members = members.flat if isinstance(members, np.ndarray) else members
    count = count or next(filter(None, (fitted_rows(m) for m in members if m is not None)), None)
    return round(count / share) if count else None


def passing_settings(last: Any) -> dict[str, Any]:
    """For one fit. Left unseeded, it or a member would draw on the caller's generator."""
    stated = last.get_params()
    seeds = {name: value or 0 for name, value in stated.items() if name.endswith("random_state")}
    own = {"warm_start": False, "gamma": getattr(last, "_gamma", stated.get("gamma"))}  # as found
    return seeds | {name: value for name, value in own.items() if name in stated}


def roomier(stated: Mapping[str, Any]) -> dict[str, Any]:
    """Its limits on size, lifted, and those of its members."""
    changes: dict[str, Any] = {}
    for path, value in stated.items():
        name = path.rpartition("__")[2]
        if name in _ROOMY:
            changes[path] = _ROOMY[name]
        elif name == "max_leaf_nodes" and value:
            changes[path] = 3 * value
        elif name == "max_depth" and value:
            owner = path.removesuffix(name).removesuffix("estimator__")
            changes[path] = value + 3 if f"{owner}learning_rate" in stated else None
    return changes
