"""Any scikit-learn classifier, on a table or on images, comes back as the same kind."""

import copy
import pickle
from pathlib import Path

import joblib
import mlflow.sklearn
import nets
import numpy as np
import programs
import pytest
import tables
from nets import named
from sklearn import ensemble, linear_model, neighbors, svm
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from tables import TARGET, customers, split

from ownmark import audit
from ownmark.errors import DataError, ModelError, RefusedError, UnsafeModelError, UsageError
from ownmark.platform.home import Home
from ownmark.registry import versions

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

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
    assert versions.might_fit(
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
