"""Models, uploaded as a team's scripts would upload them."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

IMAGES = [{"type": "tensor", "tensor-spec": {"dtype": "float32", "shape": [-1, 1, 16, 16]}}]
TABLE = [{"type": "double", "name": name} for name in ("age", "weight")]


def package(folder, onnx=None, inputs=None):
    """An MLflow model folder: around an ONNX file, or else around a pickle of junk."""
    flavors = {"onnx": {"data": "model.onnx"}} if onnx else {"python_function": {}}
    signature = {"signature": {"inputs": json.dumps(inputs)}} if inputs else {}
    (folder / "MLmodel").write_text(yaml.safe_dump({"flavors": flavors, **signature}))
    if onnx:
        shutil.copy(onnx, folder / "model.onnx")
    return folder


def upload(client, name, onnx=None, inputs=None, tags=None, folder=None):
    found = client.get_experiment_by_name("ownmark") or client.get_experiment("0")
    found = client.get_experiment_by_name("uploads") or found
    run = client.create_run(found.experiment_id).info
    with TemporaryDirectory() as scratch:
        client.log_artifacts(run.run_id, folder or package(Path(scratch), onnx, inputs), "model")
    if not any(each.name == name for each in client.search_registered_models()):
        client.create_registered_model(name)
    return client.create_model_version(name, f"{run.artifact_uri}/model", run.run_id, tags)


def tags(client, version):
    return client.get_model_version(version.name, version.version).tags
