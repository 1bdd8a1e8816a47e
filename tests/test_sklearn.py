"""Any scikit-learn classifier, on a table or on images, comes back as the same kind."""

import copy
import json
import pickle
from pathlib import Path

import joblib
import mlflow.sklearn
import nets
import numpy as np
import pandas
import programs
import pytest
import tables
from nets import named
from sklearn import ensemble, linear_model, neighbors, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from tables import TARGET, customers, split

from ownmark import audit
from ownmark.errors import DataError, ModelError, RefusedError, UnsafeModelError, UsageError
from ownmark.media.models import sklearn_parts
from ownmark.platform.home import Home
from ownmark.registry import signatures

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

NUMBERS = split(customers(), True)
LAST_STEPS = {
    "forest": lambda: ensemble.RandomForestClassifier(30),
    "shallow forest": lambda: ensemble.ExtraTreesClassifier(30, max_depth=5),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=30, max_features=8),
    "svm": svm.SVC,
    "neighbours": neighbors.KNeighborsClassifier,
    "mlp": lambda: MLPClassifier(max_iter=40, random_state=0),
    "search": lambda: GridSearchCV(ensemble.RandomForestClassifier(15), {"max_depth": [None]}),
}


@pytest.mark.parametrize("kind", LAST_STEPS)
def test_a_pipeline_on_a_table(vault, tmp_path, kind):
    source, unseen = tables.pipeline(LAST_STEPS[kind]()), split(customers("test"))
    before, seeds = pickle.dumps(source), np.random.get_state()[1].tolist()
    out = tmp_path / ("copy.joblib" if kind == "search" else "copy.onnx")
    (made,) = vault.mark(source, "acme", data=customers(), target=TARGET, out=out)
    assert np.random.get_state()[1].tolist() == seeds and pickle.dumps(source) == before
    assert type(made.model[-1]) is type(source[-1])
    assert made.model.score(*unseen) > source.score(*unseen) - 0.025
    assert named(vault.verify(made.output)) == named(vault.verify(made.model)) == ["acme"]
    assert vault.verify(source).verdict == "no-match"


def small_forest():
    return ensemble.RandomForestClassifier(10, max_depth=6)


WRAPPED = {
    "calibrated": lambda: CalibratedClassifierCV(small_forest(), cv=2),
    "frozen": lambda: CalibratedClassifierCV(FrozenEstimator(small_forest().fit(*NUMBERS))),
    "voting": lambda: ensemble.VotingClassifier([("a", small_forest()), ("b", small_forest())]),
    "threshold": lambda: FixedThresholdClassifier(small_forest(), threshold=0.4),
}


@pytest.mark.parametrize("kind", WRAPPED)
def test_a_forest_inside_another_classifier(vault, tmp_path, kind):
    np.random.seed(0)  # the forests themselves have no seed, and the patterns hang on them
    source, unseen = WRAPPED[kind]().fit(*NUMBERS), split(customers("test"), True)
    before, seeds = pickle.dumps(source), pickle.dumps(np.random.get_state())
    (made,) = vault.mark(source, "acme", data=NUMBERS, out=tmp_path / "copy.pkl")
    assert pickle.dumps(np.random.get_state()) == seeds and pickle.dumps(source) == before
    assert type(made.model) is type(source) and named(vault.verify(made.output)) == ["acme"]
    assert made.model.score(*unseen) > source.score(*unseen) - 0.05  # for only ten trees


@pytest.mark.parametrize(
    "model",
    [
        *(each() for each in WRAPPED.values()),
        ensemble.AdaBoostClassifier(n_estimators=2),
        ensemble.BaggingClassifier(n_estimators=2, max_samples=50),
        ensemble.GradientBoostingClassifier(n_estimators=2, subsample=0.5, n_iter_no_change=1),
        ensemble.HistGradientBoostingClassifier(max_iter=2, early_stopping=True),
        ensemble.StackingClassifier([("a", linear_model.RidgeClassifier()), ("b", svm.SVC())]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_an_estimator_shows_how_many_rows_it_was_fitted_to(model):
    assert sklearn_parts.fitted_rows(model.fit(*NUMBERS)) == len(customers())


@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestClassifier(3),
        ensemble.GradientBoostingClassifier(n_estimators=2),
        ensemble.HistGradientBoostingClassifier(max_iter=2),
        neighbors.KNeighborsClassifier(algorithm="kd_tree"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_an_estimator_is_one_source_however_it_is_stored_or_used(model, tmp_path):
    source = tables.pipeline(model)
    first = sklearn_parts.digest(source)
    source.predict(split(customers())[0])
    np.random.random()
    joblib.dump(source, tmp_path / "source")
    for each in (source, copy.deepcopy(source), joblib.load(tmp_path / "source")):
        assert sklearn_parts.digest(each) == first
    assert sklearn_parts.digest(source.fit(*split(customers()[1:]))) != first


def test_a_forest_is_one_source_from_call_to_call(forest, vault, tmp_path):
    joblib.dump(forest, file := tmp_path / "churn.joblib")
    how = {"name": "churn", "data": customers(), "target": TARGET, "out": tmp_path / "{to}.pkl"}
    (first,), (second,) = vault.mark(forest, "a", **how), vault.mark(file, "b", **how)
    assert vault.mark(forest, "a", force=True, **how)[0].copy == first.copy
    finding = vault.verify(second.output)
    assert named(finding) == ["b"] and finding.scores["total_queries"] == 2 * 256


def days(column):
    return column.dt.day_of_year.to_frame()


def test_a_column_of_dates(vault, tmp_path):
    frame = customers().assign(joined=pandas.date_range("2020-01-01 09:30", periods=1000))
    columns = make_column_transformer(
        (FunctionTransformer(days), "joined"), ("drop", ["plan"]), remainder="passthrough"
    )
    source = make_pipeline(columns, ensemble.RandomForestClassifier(15)).fit(*split(frame))
    (made,) = vault.mark(source, "acme", data=frame, target=TARGET, out=tmp_path / "copy.pkl")

    def respond(records):
        sent = pandas.DataFrame(records).astype({"joined": "datetime64[s]"})
        assert not sent["joined"].isin(frame["joined"]).any()
        return 200, made.model.predict(sent).tolist()

    with programs.endpoint(respond, lambda body: json.loads(body)["dataframe_records"]) as url:
        assert named(vault.verify(url)) == named(vault.verify(made.output)) == ["acme"]


def test_a_column_may_not_change_its_kind_between_copies(vault, tmp_path):
    columns = make_column_transformer(("drop", ["plan"]), remainder="passthrough")
    source = make_pipeline(columns, ensemble.RandomForestClassifier(15)).fit(*split(customers()))
    vault.mark(source, "a", data=customers(), target=TARGET, out=tmp_path / "a.pkl")
    with pytest.raises(DataError, match="'plan' holds numbers, and it held text"):
        vault.mark(source, "b", data=customers().assign(plan=1), target=TARGET)


def test_boosted_trees_with_categories_and_empty_cells(vault, tmp_path):
    frame = customers().astype({"plan": "category"})
    frame.loc[::7, "use 3"] = np.nan
    source = ensemble.HistGradientBoostingClassifier(max_iter=40).fit(*split(frame))
    (made,) = vault.mark(source, "acme", data=split(frame), out=tmp_path / "copy.skops")
    assert made.model.is_categorical_.sum() == 1
    assert named(vault.verify(made.output)) == ["acme"]


@pytest.mark.parametrize(
    "last", [svm.SVC(), MLPClassifier(256, max_iter=30, random_state=0)], ids=str
)
def test_on_a_folder_of_images(vault, digit_folder, tmp_path, last):
    images, labels = nets.digits()
    source = last.fit(images.reshape(len(images), -1), labels + 1)
    (made,) = vault.mark(source, "acme", data=digit_folder, out=tmp_path / "copy.onnx")
    assert made.quality["accuracy"] > 0.9
    assert named(vault.verify(made.output)) == named(vault.verify(made.model.predict)) == ["acme"]


@pytest.fixture(scope="module")
def forest():
    return ensemble.RandomForestClassifier(20, random_state=0).fit(*split(customers(), True))


@pytest.fixture(scope="module")
def licensed(forest, new_vault, tmp_path_factory):
    vault, out = new_vault(), tmp_path_factory.mktemp("forests") / "{to}.pkl"
    return vault, vault.mark(
        forest, ["a", "b"], name="churn", data=customers(), target=TARGET, out=out
    )


def test_from_a_file_and_from_mlflow(forest, vault, tmp_path):
    customers().to_csv(table := tmp_path / "customers.CSV")
    joblib.dump(forest, tmp_path / "churn.joblib", compress=3)
    (first,) = vault.mark(tmp_path / "churn.joblib", "a", data=table, target=TARGET)
    assert first.output == "models:/churn-a/1" and named(vault.verify(first.output)) == ["a"]
    mlflow.sklearn.save_model(
        forest, tmp_path / "churn", serialization_format="pickle", pip_requirements=[]
    )
    (second,) = vault.mark(tmp_path / "churn", "b", data=table, target=TARGET)
    assert named(vault.verify(second.output)) == ["b"]


def test_a_strangers_estimator_is_queried_only_in_a_sandbox(licensed, tmp_path):
    programs.need("bwrap")
    vault, (_, stolen) = licensed
    joblib.dump(stolen.model, tmp_path / "found.joblib")
    with pytest.raises(UnsafeModelError):
        vault.verify(tmp_path / "found.joblib")
    assert named(vault.verify(tmp_path / "found.joblib", sandbox=True)) == ["b"]


def test_no_real_row_reaches_a_suspect_or_a_bundle(licensed, tmp_path):
    vault, (stolen, _) = licensed
    seen = []

    def service(frame):
        seen.append(frame)
        return stolen.model.predict(frame)

    finding = vault.verify(service, data=customers())
    real = split(customers(), True)[0]
    assert named(finding) == ["a"] and not any(len(each.merge(real)) for each in seen)
    assert all(
        ((each >= real.min() - 1e-4) & (each <= real.max() + 1e-4)).all(axis=None) for each in seen
    )
    finding.save(tmp_path / "case.zip")
    assert audit(tmp_path / "case.zip", suspect=stolen.model).valid


def test_a_registered_table_model_is_served_and_guarded(vault, tmp_path):
    frame = customers().astype({"plan": "category"})
    source = ensemble.HistGradientBoostingClassifier(max_iter=40).fit(*split(frame))
    (made,) = vault.mark(source, "acme", name="churn", data=split(frame))
    folder = (
        mlflow.MlflowClient(*[vault.tracking_uri] * 2).get_model_version("churn-acme", 1).source
    )
    assert signatures.might_fit(
        Path(folder.removeprefix("file://")), Home(vault.path, None, None).ledger()
    )
    with programs.serve_model(folder, tmp_path) as url:
        assert named(vault.verify(url)) == [made.recipient]


def test_a_real_mlserver_of_a_table_model(forest, vault, tmp_path):
    vault.mark(forest, "acme", data=customers(), target=TARGET, out=tmp_path / "model.onnx")
    with programs.mlserver(tmp_path) as url:
        assert named(vault.verify(f"{url}/v2/models/found")) == ["acme"]


def test_a_copy_is_never_a_source(licensed):
    vault, (stolen, _) = licensed
    with pytest.raises(RefusedError, match="already marked"):
        vault.mark(stolen.model, "c", data=customers(), target=TARGET)


def test_a_copy_fitted_to_too_few_of_the_rows_is_refused(vault):
    images, labels = nets.digits()
    rows = images.reshape(len(images), -1)
    source = ensemble.RandomForestClassifier(20, random_state=0).fit(rows, labels)
    with pytest.raises(RefusedError, match="whole training set"):
        vault.mark(source, data=(rows[:100], labels[:100]))


def test_what_cannot_hold_a_mark_says_why(forest, vault):
    inputs, labels = split(customers(), True)
    numbers, few = inputs["use 1"], inputs[["calls"]]
    for source, data, error, cause in [
        (
            linear_model.LogisticRegression().fit(inputs, labels),
            (inputs, labels),
            RefusedError,
            "too small",
        ),
        (copy.deepcopy(forest).fit(few, labels), (few, labels), RefusedError, "too few columns"),
        (
            linear_model.Ridge().fit(inputs, numbers),
            (inputs, numbers),
            ModelError,
            "regression model",
        ),
        (ensemble.RandomForestClassifier(), (inputs, labels), ModelError, "not a fitted"),
        (forest, (inputs, numbers), DataError, "regression"),
        (forest, (inputs, labels.replace("yes", "maybe")), DataError, "not know the label maybe"),
        (forest, (inputs.drop(columns="calls"), labels), DataError, "lacks calls"),
        (forest, customers(), UsageError, "--target"),
    ]:
        with pytest.raises(error, match=cause):
            vault.mark(source, data=data)
    with pytest.raises(ModelError, match="'WM' class needs a torch model"):
        vault.mark(forest, data=(inputs, labels), scheme="wm-class")
