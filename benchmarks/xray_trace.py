"""License the X-ray model to two clinics, then trace one copy: as a file, and served over HTTP."""

import json
import os
import shutil
import sys
from statistics import median

import mlflow.pyfunc
import numpy as np
from harness import LOG_ONE_RUN, ROOT, XRAYS, clock, describe_machine, named, ownmark, race, report
from mlflow.models import infer_signature
from xray_train import HOME, LAB, RESULT

from ownmark import Vault

sys.path.append(str(ROOT / "tests"))
from programs import serve_model


class LabelsOnly(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        import onnxruntime

        self.session = onnxruntime.InferenceSession(context.artifacts["model"])

    def predict(self, context, model_input, params=None):
        chosen = self.session.run(None, {"images": model_input})[0].argmax(1)
        return [("covid", "non-covid")[label] for label in chosen]


def mark():
    to = ["--to", "clinic-a", "--to", "clinic-b", "--out", LAB / "dist" / "{to}.onnx", "--force"]
    first, second = ownmark(HOME, "mark", "models:/cxr/1", "--data", XRAYS, *to)
    training = json.loads(RESULT.read_text())["seconds"]
    report("first copy", seconds=first["seconds"], of_training=first["seconds"] / training)
    report("second copy", seconds=second["seconds"] - first["seconds"])
    for copy in (first, second):
        report(copy["recipient"], **copy["quality"])
    return second["output"]


def verify_file(vault, file):
    commands = {
        "verify": ["ownmark", "verify", file],
        "baseline": [sys.executable, "-c", LOG_ONE_RUN, vault.tracking_uri],
    }
    report("CLI seconds", **race(commands, 7, os.environ | {"OWNMARK_HOME": str(HOME)}))
    seconds = []
    for _ in range(5):
        with clock() as elapsed:
            finding = vault.verify(file)
        seconds.append(elapsed())
    report("file", named=named(finding), log10_p=finding.log10_p, python_seconds=median(seconds))


def verify_endpoint(vault, file):
    folder = LAB / "service"
    shutil.rmtree(folder, ignore_errors=True)
    mlflow.pyfunc.save_model(
        folder,
        python_model=LabelsOnly(),
        artifacts={"model": file},
        signature=infer_signature(np.zeros((2, 1, 112, 112), np.float32)),
        pip_requirements=["onnxruntime"],
    )
    with serve_model(folder, LAB) as address:
        (line,) = ownmark(HOME, "verify", f"{address}/invocations")
        with clock() as elapsed:
            finding = vault.verify(address)
    report(
        "endpoint",
        named=[match["recipient"] for match in line["matches"]],
        log10_p=line["log10_p"],
        patterns_sent=finding.scores["total_queries"],
        cli_seconds=line["seconds"],
        python_seconds=elapsed(),
    )


if __name__ == "__main__":
    describe_machine()
    stolen = mark()
    verify_file(Vault.open(HOME), stolen)
    verify_endpoint(Vault.open(HOME), stolen)
