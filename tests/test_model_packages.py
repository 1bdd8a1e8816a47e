"""Neither a package's other files nor its signature let a copy pass unread."""

import shutil

import mlflow.onnx
import mlflow.pyfunc
import mlflow.sklearn
import numpy as np
import onnx
import pytest
import uploads
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier

from ownmark.errors import InputRejectedError
from ownmark.media.models.files import ModelFile
from ownmark.platform.home import Home
from ownmark.registry import signatures

ROWS, DIAGNOSES = load_breast_cancer(return_X_y=True, as_frame=True)


def forest(rows=ROWS):
    return RandomForestClassifier(20, random_state=0).fit(rows, DIAGNOSES)


@pytest.fixture(scope="module")
def biopsy(new_vault, tmp_path_factory):
    """A vault, and the ONNX file of alice's copy of a forest."""
    vault, out = new_vault(), tmp_path_factory.mktemp("biopsy") / "alice.onnx"
    vault.mark(forest(), "alice", name="biopsy", data=(ROWS, DIAGNOSES), out=out)
    return vault, out


def gated(vault, folder):
    client = mlflow.MlflowClient(vault.tracking_uri, vault.tracking_uri)
    client.create_registered_model(folder.name)
    client.create_model_version(folder.name, folder.as_uri())
    return vault.gate(f"models:/{folder.name}/1").state


def rival():
    weights = onnx.numpy_helper.from_array(np.random.default_rng(0).random((30, 20), "f"), "w")
    x, y = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, width])
        for name, width in (("x", 30), ("y", 20))
    )
    node = onnx.helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = onnx.helper.make_graph([node], "rival", [x], [y], [weights])
    opsets = [onnx.helper.make_opsetid("", 17)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)


def test_a_folder_with_another_model_file_is_not_cleared(biopsy, tmp_path):
    (vault, copy), folder = biopsy, tmp_path / "two"
    mlflow.onnx.save_model(rival(), folder, pip_requirements=[], save_as_external_data=True)
    assert vault.verify(folder).verdict == "no-match"
    (folder / "old").mkdir()
    for name in ("best.onnx", "old/notes.dat"):
        shutil.copy(copy, folder / name)
    finding = vault.verify(folder)
    assert finding.verdict == "inconclusive"
    assert [each.part for each in finding.tested if each.doubt] == ["best.onnx", "old/notes.dat"]
    assert gated(vault, folder) == "unproven"


def test_the_files_that_a_package_loads_are_its_own(biopsy, tmp_path):
    def unread(name):
        return ModelFile.inspect(tmp_path / name, name).unread

    class Served(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input: list[float], params=None):
            return model_input

    plain = {"pip_requirements": []}
    mlflow.pyfunc.save_model(
        tmp_path / "python", python_model=Served(), artifacts={"net": str(biopsy[1])}, **plain
    )
    mlflow.sklearn.save_model(
        forest(), tmp_path / "forest", serialization_format="cloudpickle", **plain
    )
    (tmp_path / "hub").mkdir()
    for name in ("config.json", "model.safetensors", "training_args.bin", "optimizer.pt"):
        (tmp_path / "hub" / name).touch()
    for name in ("python", "forest", "hub"):
        assert unread(name) == ()
        shutil.copy(biopsy[1], tmp_path / name / "best.onnx")
        assert unread(name) == ("best.onnx",)


def columns(*names, kind="double"):
    return [{"type": kind, "name": name} for name in names]


def test_a_wider_table_is_held_only_if_it_has_the_marked_columns(biopsy, tmp_path):
    others = [f"other {n}" for n in range(30)]
    for name, names, state in (("with-id", ROWS, "unproven"), ("wider", others, "pass")):
        (folder := tmp_path / name).mkdir()
        uploads.package(folder, inputs=columns("customer_id", *names))
        assert gated(biopsy[0], folder) == state


def test_text_that_could_be_a_picture_might_fit_and_a_category_does_not(lab, tmp_path):
    ledger = Home(lab.vault.path, None, None).ledger()

    def might_fit(inputs):
        return signatures.might_fit(uploads.package(tmp_path, inputs=inputs), ledger)

    assert might_fit(columns("data", kind="string"))
    assert might_fit(uploads.TABLE + columns("image_b64", kind="string"))
    assert might_fit([{"type": "tensor", "tensor-spec": {"dtype": "str", "shape": [-1]}}])
    assert not might_fit(uploads.TABLE + columns("plan", kind="string"))
    shutil.copy(__file__, tmp_path / "best.onnx")
    assert might_fit(uploads.TABLE)


def test_a_model_of_other_columns_is_told_so_plainly(biopsy):
    with pytest.raises(InputRejectedError, match="does not accept the 30 columns that the marked"):
        biopsy[0].verify(forest(ROWS.assign(customer_id=1.0)))
