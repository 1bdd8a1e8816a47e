"""Keep unmarked classifiers, and the owner's paths, out of a scikit-learn copy.

A wrapper fits clones of the estimators that it was given, and keeps those as they were. If they
were already fitted, the copy would hold the owner's unmarked model.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator

from ownmark.errors import ModelError
from ownmark.media.inputs import Batch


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
    elif isinstance(part, list | tuple):
        inside = part
    elif isinstance(part, np.ndarray):
        inside = np.asarray(part).flat if part.dtype == object else ()
    elif not callable(part) or isinstance(part, BaseEstimator):
        inside = getattr(part, "__dict__", {}).values()
    for each in list(inside):
        if not isinstance(each, str | int | float | None):
            yield from estimators_in(each, seen)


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


def unfit(native: Any, last: Any, unmarked: list[Any], batch: Batch, name: str) -> list[str]:
    """Reset each of these classifiers that the copy's answers do not depend on."""
    notes, settled = [], set[int]()
    expected = _answers(native, batch) if unmarked else []
    for each in unmarked:
        if id(each) in settled:
            continue
        kind, held = type(each).__name__, set(map(id, estimators_in(each)))
        fitted, each.__dict__ = vars(each), vars(clone(each))
        if _still_gives(native, batch, expected):
            notes.append(f"An unmarked {kind} that it held but never asks is left unfitted.")
            settled |= held - set(map(id, estimators_in(native)))
            continue
        each.__dict__ = fitted
        settled |= held
        if any(each is member for member in estimators_in(last)):
            raise ModelError(
                f"{name} answers through a {kind} that fitting does not change, so a copy would "
                f"hold it unmarked. Mark the {kind} itself, and then wrap each copy."
            )
        notes.append(f"The {kind} in a step before its last stays as it is, with no mark.")
    return notes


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
