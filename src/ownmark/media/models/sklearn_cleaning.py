"""Keep unmarked classifiers, and the owner's paths, out of a scikit-learn copy.

A wrapper fits clones of the estimators that it was given, and keeps those as they were. If they
were already fitted, the copy would hold the owner's unmarked model.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import BaseEnsemble
from sklearn.feature_selection import SelectorMixin, VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.tree import BaseDecisionTree

from ownmark.errors import ModelError
from ownmark.media.inputs import Batch

_FOR_ANY_TRANSFORM = ("feature_names_in_", "_sklearn_output_config")
_FOR_PREDICTING = ("classes_", "coef_", "intercept_", "means_", "priors_", "covariance_")


def estimators_in(part: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """Every estimator that is held at any depth, each before those that it holds."""
    seen = set() if seen is None else seen
    if id(part) in seen:
        return
    seen.add(id(part))
    if isinstance(part, BaseEstimator):
        yield part
    inside: Any = ()
    if isinstance(part, dict):
        inside = part.values()
    elif isinstance(part, list | tuple | set):
        inside = part
    elif isinstance(part, np.ndarray):
        inside = np.asarray(part).flat if part.dtype == object else ()
    elif isinstance(part, MethodType):
        inside = [part.__self__]
    elif isinstance(part, partial):
        inside = [part.func, part.args, part.keywords]
    elif not isinstance(part, type | FunctionType | ModuleType):
        inside = getattr(part, "__dict__", {}).values()
    for each in list(inside):
        if not isinstance(each, str | int | float | None):
            yield from estimators_in(each, seen)


def classifiers_in(native: Any) -> Iterator[Any]:
    """The fitted classifiers inside it, each alone and behind the steps that lead to it."""
    for each in _whole_classifiers(native):
        if each is not native:
            yield each
    for pipeline in (each for each in estimators_in(native) if isinstance(each, Pipeline)):
        for place, (name, step) in list(enumerate(pipeline.steps))[1:]:
            for each in _whole_classifiers(step):
                if each is not pipeline.steps[-1][1]:
                    yield Pipeline([*pipeline.steps[:place], (name, each)])


def drop_caches(native: Any) -> list[str]:
    """A pipeline's `memory` is a folder on the owner's machine."""
    cached = [each for each in estimators_in(native) if vars(each).get("memory") is not None]
    cached = [each for each in cached if "memory" in each.get_params(deep=False)]
    for each in cached:
        each.memory = None
    return [f"The cache folder of its {type(each).__name__} is left out." for each in cached]


def thaw(last: Any) -> list[str]:
    """Make fitting reach the members of a vote or a stack that are frozen or `prefit`."""
    notes = []
    while changes := dict(_thawed(last.get_params())):
        last.set_params(**changes)
        notes = ["Its frozen or prefit members are fitted anew, as they would hold no mark."]
    return notes


def watch(native: Any) -> Callable[[Any], bool]:
    """Return a test of whether an estimator has been made or fitted since this call."""
    before = {id(each): (each, dict(vars(each))) for each in estimators_in(native)}

    def changed(estimator: Any) -> bool:
        was = before[id(estimator)][1] if id(estimator) in before else {}
        return any(name not in was or was[name] is not v for name, v in vars(estimator).items())

    return changed


def unmarked_in(native: Any, marked: Callable[[Any], bool]) -> list[Any]:
    """The fitted classifiers that neither are marked nor hold one that is, outermost first."""
    return [
        each
        for each in estimators_in(native)
        if _is_fitted_classifier(each)
        and not isinstance(each, FrozenEstimator)
        and not any(map(marked, estimators_in(each)))
    ]


def unfit(native: Any, unmarked: list[Any], batch: Batch, name: str) -> list[str]:
    """Make these classifiers unusable and keep the copy's answers, or refuse the source."""
    selectors = [each for each in estimators_in(native) if _selects_by_predictor(each)]
    expected = _answers(native, batch) if unmarked or selectors else []
    same = partial(_still_gives, native, batch, expected)
    notes = []
    for each in selectors:
        kind = type(each).__name__
        if _replaced(each, _columns_only, same):
            notes.append(f"Its {kind} keeps its choice of columns, but not the model that chose.")
    held = set(map(id, estimators_in(native)))
    for each in unmarked:
        if id(each) not in held or not _is_fitted_classifier(each):
            continue
        kind = type(each).__name__
        if _replaced(each, clone, same):
            notes.append(f"An unmarked {kind} that it held but never asks is left unfitted.")
            held = set(map(id, estimators_in(native)))
        elif isinstance(each, LinearDiscriminantAnalysis) and _replaced(each, _projection, same):
            notes.append(f"Its {kind} keeps its projection, but can no longer predict.")
        else:
            raise ModelError(
                f"{name} answers through a {kind} that fitting does not change, so a copy would "
                f"hold it unmarked. Mark the {kind} itself, and then wrap each copy."
            )
    return notes


def _replaced(estimator: Any, reduced: Callable[[Any], Any], same: Callable[[], bool]) -> bool:
    """Turn it into its reduced form, for all that hold it, if the answers then stay the same."""
    before = type(estimator), vars(estimator)
    try:
        new = reduced(estimator)
    except (AttributeError, ValueError):  # A selector that was never fitted has chosen nothing.
        return False
    estimator.__class__, estimator.__dict__ = type(new), vars(new)
    if not (kept := same()):
        estimator.__class__, estimator.__dict__ = before
    return kept


def _columns_only(selector: Any) -> Any:
    """Of scikit-learn's selectors, this one needs no model, and lets missing values through."""
    chosen, plain = selector.get_support(), VarianceThreshold()
    plain.variances_, plain.n_features_in_ = chosen.astype(float), len(chosen)
    vars(plain).update({n: v for n, v in vars(selector).items() if n in _FOR_ANY_TRANSFORM})
    return plain


def _projection(analysis: Any) -> Any:
    plain = clone(analysis)
    vars(plain).update({n: v for n, v in vars(analysis).items() if n not in _FOR_PREDICTING})
    return plain


def _selects_by_predictor(estimator: Any) -> bool:
    return isinstance(estimator, SelectorMixin) and any(
        hasattr(each, "predict") and any(name.endswith("_") for name in vars(each))
        for each in estimators_in(estimator)
        if each is not estimator
    )


def _whole_classifiers(part: Any) -> list[Any]:
    """The trees of an ensemble are tested together, as that ensemble."""
    inside = list(estimators_in(part))
    grown = [vars(each).get("estimators_", ()) for each in inside if isinstance(each, BaseEnsemble)]
    trees = {
        id(each) for members in grown for each in members if isinstance(each, BaseDecisionTree)
    }
    return [
        each
        for each in inside
        if _is_fitted_classifier(each) and not (id(each) in trees or type(each) is FrozenEstimator)
    ]


def _thawed(stated: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for path, value in stated.items():
        if isinstance(value, FrozenEstimator) and _is_fitted_classifier(value):
            yield path, value.estimator
            return  # The paths below this one are about to change.
        if path.rpartition("__")[2] == "cv" and isinstance(value, str) and value == "prefit":
            yield path, None
            if (refit := path.removesuffix("cv") + "refit") in stated:
                yield refit, True


def _is_fitted_classifier(estimator: Any) -> bool:
    return hasattr(estimator, "predict") and hasattr(estimator, "classes_")


def _answers(native: Any, batch: Batch) -> list[Any]:
    methods = ("predict", "predict_proba", "decision_function")
    with warnings.catch_warnings(action="ignore"):
        return [getattr(native, each)(batch) for each in methods if hasattr(native, each)]


def _still_gives(native: Any, batch: Batch, expected: list[Any]) -> bool:
    try:
        (labels, *scores), (wanted, *rest) = _answers(native, batch), expected
        pairs = zip(scores, rest, strict=True)
        return np.array_equal(labels, wanted) and all(np.allclose(a, b) for a, b in pairs)
    except Exception:  # An unfitted member fails in whatever way its author chose.
        return False
