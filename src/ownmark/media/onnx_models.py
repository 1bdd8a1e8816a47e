"""ONNX files, which hold no code and so are safe to take from a stranger."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ownmark.errors import ModelError, cause
from ownmark.media.classifier import Classifier, refuse_detector
from ownmark.media.inputs import Batch

_PIXEL_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}


def load(path: Path, name: str) -> Classifier:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # idle between batches
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base
        raise ModelError(f"{name} is corrupt, or is not an ONNX model: {cause(error)}") from error

    inputs, outputs = session.get_inputs(), [output.name for output in session.get_outputs()]
    refuse_detector(outputs, name)
    if len(inputs) != 1 or inputs[0].type not in _PIXEL_TYPES:
        wanted = ", ".join(f"{each.name} as {each.type}" for each in inputs)
        raise ModelError(
            f"{name} takes {wanted}, not one batch of images. Is it a language model? "
            "Only image classifiers are supported."
        )
    dtype = _PIXEL_TYPES[inputs[0].type]

    def predict(batch: Batch) -> Any:
        values = np.rint(batch).clip(0, 255) if dtype is np.uint8 else batch
        feed = {inputs[0].name: values.astype(dtype, copy=False)}
        return dict(zip(outputs, session.run(None, feed), strict=True))

    shape = [size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape]
    return Classifier(name, predict, shape or None)
