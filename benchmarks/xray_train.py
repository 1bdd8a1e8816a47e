"""Train the default X-ray model from the command line. The other xray_* benchmarks start here."""

import json
import shutil

from harness import WORK, XRAYS, describe_machine, ownmark, report

LAB = WORK / "xrays"
HOME = LAB / "vault"
RESULT = LAB / "trained.json"

if __name__ == "__main__":
    describe_machine()
    shutil.rmtree(LAB, ignore_errors=True)
    (trained,) = ownmark(HOME, "train", "cxr", "--data", XRAYS, "--out", "models:/cxr")
    RESULT.write_text(json.dumps(trained))
    report("ResNet-18", **trained["scores"], seconds=trained["seconds"])
