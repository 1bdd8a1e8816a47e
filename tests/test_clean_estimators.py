"""A scikit-learn copy holds no unmarked model, and no pattern of any other copy."""

import copy
import pickle

import joblib
import numpy as np
import programs
import pytest
from nets import named
from sklearn import ensemble, linear_model, neighbors, svm
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from tables import customers, split

from ownmark import audit
from ownmark.errors import ModelError, RefusedError
from ownmark.media.models.sklearn_cleaning import estimators_in
from ownmark.platform.home import Home
from ownmark.registry import draws
from ownmark.verifiers.models.targets import load_targets

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ROWS, LABELS = (each.to_numpy() for each in split(customers(), True))
DATA = ROWS, (LABELS == "yes").astype(int)


def forest(seed=0):
    return ensemble.RandomForestClassifier(12, random_state=seed).fit(*DATA)


def patterns_of(vault, made):
    home = Home(vault.path, None, None)
    targets = load_targets(home.key(), home.ledger())
    (own,) = (each for each in targets if made.copy in {draw.copy_id for draw in each.draws})
    return {*own.layers.working.inputs.tolist(), *own.layers.reserve.inputs.tolist()}


@pytest.mark.parametrize("source", [neighbors.KNeighborsClassifier(), svm.SVC(C=10)], ids=str)
def test_the_rows_in_one_copy_do_not_help_to_forge_another(vault, tmp_path, source):
    source.fit(*DATA)
    ann, bob = vault.mark(source, ["ann", "bob"], data=DATA, out=tmp_path / "{to}.pkl")
    forged = joblib.load(bob.output)
    rows = forged.support_vectors_ if isinstance(forged, svm.SVC) else forged._fit_X
    forged.fit(rows, ann.model.predict(rows))
    assert "ann" not in named(vault.verify(forged)) + named(vault.verify(forged, reserve=True))
    assert [named(vault.verify(each.output)) for each in (ann, bob)] == [["ann"], ["bob"]]


def test_each_copy_of_a_forest_has_patterns_of_its_own(vault, tmp_path):
    how = {"name": "churn", "data": DATA, "out": tmp_path / "{to}.pkl"}
    made = vault.mark(forest(), ["ann", "bob"], **how) + vault.mark(forest(), "cy", **how)
    ann, bob, cy = (patterns_of(vault, each) for each in made)
    assert len(ann | bob | cy) == 3 * len(ann) == 3 * 384
    (again,) = vault.mark(forest(), "bob", force=True, **how)
    assert again.copy == made[1].copy and patterns_of(vault, again) == bob
    assert vault.verify(forest()).verdict == "no-match"


def test_each_set_of_patterns_gets_a_timestamp(vault, tmp_path):
    with programs.authority(tmp_path / "tsa") as (url, _):
        how = {"data": DATA, "out": tmp_path / "{to}.pkl", "tsa": url}
        made = vault.mark(forest(), ["ann", "bob"], **how)
    for each in made:
        vault.verify(each.model).save(bundle := tmp_path / f"{each.recipient}.zip")
        assert audit(bundle, suspect=each.model).valid


def test_a_source_whose_copies_shared_patterns_gives_later_copies_their_own(
    vault, tmp_path, monkeypatch
):
    how = {"name": "churn", "data": DATA, "out": tmp_path / "{to}.pkl"}
    with monkeypatch.context() as earlier:
        earlier.setattr(draws, "draw_apart", lambda *given, tsa: draws.draw(*given)[1])
        ann, bob = vault.mark(forest(), ["ann", "bob"], **how)
    again, cy = vault.mark(forest(), ["ann", "cy"], force=True, **how)
    assert again.copy == ann.copy and patterns_of(vault, ann) == patterns_of(vault, bob)
    assert not patterns_of(vault, cy) & patterns_of(vault, ann)
    assert [named(vault.verify(each.model)) for each in (bob, cy)] == [["bob"], ["cy"]]


WRAPPERS = {
    "calibrator": lambda inner: CalibratedClassifierCV(inner, cv=2),
    "threshold": lambda inner: FixedThresholdClassifier(inner, threshold=0.45),
    "prefit threshold": lambda inner: TunedThresholdClassifierCV(inner, cv="prefit", refit=False),
    "vote": lambda inner: ensemble.VotingClassifier(
        [("a", inner), ("b", forest(1))], voting="soft"
    ),
    "frozen vote": lambda inner: ensemble.VotingClassifier(
        [("a", make_pipeline(FrozenEstimator(inner))), ("b", forest(1))], voting="soft"
    ),
    "prefit stack": lambda inner: ensemble.StackingClassifier([("a", inner)], cv="prefit"),
    "bag": lambda inner: ensemble.BaggingClassifier(inner, 2, random_state=0),
    "search": lambda inner: GridSearchCV(make_pipeline(inner), {"verbose": [False]}, cv=2),
    "grid": lambda inner: GridSearchCV(
        make_pipeline(linear_model.RidgeClassifier()), {"ridgeclassifier": [inner]}, cv=2
    ),
}


@pytest.mark.parametrize("kind", WRAPPERS)
def test_a_wrapper_loses_the_fitted_forest_that_it_was_given(vault, tmp_path, kind):
    inner = forest()
    source = WRAPPERS[kind](inner).fit(*DATA)
    before = pickle.dumps(source)
    (made,) = vault.mark(source, "acme", data=DATA, out=tmp_path / "copy.pkl")
    content = (tmp_path / "copy.pkl").read_bytes()
    trees = [each.tree_.value.tobytes() for each in inner.estimators_]
    assert all(each in before for each in trees) and not any(each in content for each in trees)
    assert any("unmarked" in note for note in made.notes) and pickle.dumps(source) == before
    assert named(vault.verify(made.output)) == ["acme"]


def test_a_perceptron_keeps_no_earlier_weights_and_no_cache_folder(vault, tmp_path):
    inner = MLPClassifier(max_iter=30, early_stopping=True, random_state=0).fit(*DATA)
    steps = make_pipeline(inner, memory=str(tmp_path / "cache"))
    source = GridSearchCV(steps, {"verbose": [False]}, cv=2).fit(*DATA)
    last = source.best_estimator_[-1]
    last._best_coefs = copy.deepcopy(last.coefs_)
    (made,) = vault.mark(source, "acme", data=DATA, out=tmp_path / "copy.pkl")
    content = (tmp_path / "copy.pkl").read_bytes()
    assert not any(each.coefs_[0].tobytes() in content for each in (inner, last))
    assert bytes(tmp_path) not in content and len(made.notes) == 2
    assert named(vault.verify(made.output)) == ["acme"]


COLUMNS = ROWS.shape[1]
EARLIER_STEPS = {
    "importances": lambda: SelectFromModel(forest(1), threshold=0, max_features=COLUMNS - 1),
    "frozen": lambda: SelectFromModel(FrozenEstimator(forest(1)), threshold=0),
    "regressor": lambda: SelectFromModel(ensemble.RandomForestRegressor(3), threshold=0),
    "elimination": lambda: RFE(forest(), n_features_to_select=COLUMNS - 1),
    "nested": lambda: make_column_transformer(
        (RFE(forest(), n_features_to_select=2), [0, 1, 2]), remainder="passthrough"
    ),
    "projection": lambda: make_union(LinearDiscriminantAnalysis(), StandardScaler()),
}


@pytest.mark.parametrize("kind", EARLIER_STEPS)
def test_an_earlier_step_transforms_as_before_and_holds_no_usable_model(vault, tmp_path, kind):
    source = make_pipeline(EARLIER_STEPS[kind](), forest()).fit(*DATA)
    before = source[0].transform(ROWS)
    (made,) = vault.mark(source, "acme", data=DATA, out=tmp_path / "copy.pkl")
    step = joblib.load(made.output)[0]
    assert all(np.array_equal(each.transform(ROWS), before) for each in (step, source[0]))
    learned = {"estimators_", "tree_", "coef_"}
    assert not [each for each in estimators_in(step) if learned & vars(each).keys()]
    assert made.notes and named(vault.verify(made.output)) == ["acme"]


def test_a_pipeline_with_a_selector_is_still_written_as_onnx(vault, tmp_path):
    source = make_pipeline(EARLIER_STEPS["elimination"](), forest()).fit(*DATA)
    (made,) = vault.mark(source, "acme", data=DATA, out=tmp_path / "copy.onnx")
    assert named(vault.verify(made.output)) == ["acme"]


def test_a_transformer_that_needs_a_whole_classifier_is_refused(vault, tmp_path):
    features = make_union(FunctionTransformer(forest(1).predict_proba), StandardScaler())
    source = make_pipeline(features, forest()).fit(*DATA)
    with pytest.raises(ModelError, match="would hold it unmarked"):
        vault.mark(source, data=DATA, out=tmp_path / "copy.pkl")
    assert not (tmp_path / "copy.pkl").exists()


def test_a_copy_is_found_wherever_it_lies_in_a_source(vault, tmp_path):
    how = {"data": DATA, "out": tmp_path / "{to}.pkl"}
    (plain,) = vault.mark(forest(), "ann", **how)
    (scaled,) = vault.mark(make_pipeline(StandardScaler(), forest()).fit(*DATA), "bob", **how)

    def selecting(inner, *before):
        selector = SelectFromModel(FrozenEstimator(inner), threshold=0)
        return make_pipeline(*before, selector, forest(2)).fit(*DATA)

    kept = forest(2)
    kept.earlier = {"models": [plain.model]}
    behind = selecting(scaled.model[-1], FrozenEstimator(scaled.model[0]))
    for source, whose in [(selecting(plain.model), "ann"), (kept, "ann"), (behind, "bob")]:
        with pytest.raises(RefusedError, match=f"already marked.*{whose}"):
            vault.mark(source, "cy", name="other", **how)
    (made,) = vault.mark(selecting(forest()), "cy", name="other", **how)
    assert named(vault.verify(made.output)) == ["cy"]


class WithAdviser(ClassifierMixin, BaseEstimator):
    def __init__(self, adviser):
        self.adviser = adviser

    def fit(self, rows, labels):
        self.own_ = ensemble.RandomForestClassifier(12, random_state=0).fit(rows, labels)
        self.classes_ = self.own_.classes_
        return self

    def predict(self, rows):
        return (3 * self.own_.predict_proba(rows) + self.adviser.predict_proba(rows)).argmax(1)


def test_a_member_that_cannot_be_fitted_anew_is_refused(vault, tmp_path):
    with pytest.raises(ModelError, match="would hold it unmarked"):
        vault.mark(WithAdviser(forest()).fit(*DATA), data=DATA, out=tmp_path / "copy.pkl")
    assert not (tmp_path / "copy.pkl").exists()


def test_a_copy_is_a_source_only_on_purpose_every_time(vault, tmp_path):
    how = {"data": DATA, "out": tmp_path / "{to}.pkl"}
    (ann,) = vault.mark(forest(), "ann", **how)
    (bob,) = vault.mark(ann.model, "bob", from_copy=True, **how)
    with pytest.raises(RefusedError, match=r"already marked.*ann.*--from-copy"):
        vault.mark(ann.output, "cy", force=True, **how)
    (match,) = vault.verify(bob.output).matches
    assert match.recipient == "bob" and [each.recipient for each in match.via] == ["ann"]
