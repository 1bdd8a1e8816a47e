"""ONNX files. They hold no code, but a graph can still loop forever or ask for any memory."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from ownmark.errors import ModelError, cause
from ownmark.media.classifier import Classifier, main_output, refuse_detector
from ownmark.media.inputs import Batch, Shape, is_frame, rows_of
from ownmark.media.limited import calls
from ownmark.media.limited.process import Limits

if TYPE_CHECKING:
    from onnx import ModelProto

_VALUE_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}
_COLUMN_TYPES = {"tensor(int64)": np.int64, "tensor(bool)": bool, "tensor(string)": object}
_COLUMN_TYPES |= _VALUE_TYPES


@contextmanager
def limited(path: Path, name: str, limits: Limits) -> Iterator[Classifier]:
    """A stranger's model, which runs in a child process until the block ends."""
    with calls.holding(name, limits, load, path.absolute(), name) as model:
        yield Classifier(
            name,
            lambda batch: model.call(_predict, batch),
            model.call(_shape),
            weights=lambda: model.call(_weights),
        )


def load(path: Path, name: str) -> Classifier:
    """In this process, and so only for a model that Ownmark wrote."""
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
    by_column = len(inputs) > 1 and all(
        each.type in _COLUMN_TYPES and each.shape[1:] in ([], [1]) for each in inputs
    )
    if not by_column and (len(inputs) != 1 or inputs[0].type not in _VALUE_TYPES):
        wanted = ", ".join(f"{each.name} as {each.type}" for each in inputs)
        raise ModelError(
            f"{name} takes {wanted}, not one batch of images or rows. Is it a language model? "
            "Only classifiers of images and tables are supported."
        )

    def predict(batch: Batch) -> Any:
        feed = _columns(inputs, batch) if by_column else _whole(inputs[0], batch)
        return dict(zip(outputs, session.run(None, feed), strict=True))

    if by_column:
        return Classifier(name, predict, weights=lambda: _matrices(path))
    shape = [size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape]
    return Classifier(name, predict, shape or None, weights=lambda: _matrices(path))


def finish(proto: "ModelProto", path: Path, classes: tuple[str, ...] | None) -> None:
    import onnx

    without_traces(proto)
    if classes:
        proto.metadata_props.add(key="classes", value=json.dumps(classes))
    onnx.save(proto, path)


def without_traces(part: Any) -> Any:
    """An exporter notes stack traces, with the owner's paths and code, at any depth of a graph."""
    for field, value in part.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            part.ClearField(field.name)
        elif field.message_type and field.name not in ("type", "initializer"):
            for each in [value] if hasattr(value, "ListFields") else value:
                without_traces(each)
    return part


def _predict(model: Classifier, batch: Batch) -> Any:
    return main_output(model.predict(batch), model.name)


def _shape(model: Classifier) -> Shape | None:
    return model.shape


def _weights(model: Classifier) -> list[NDArray[Any]]:
    return list(model.weights() if model.weights else ())


def _whole(wanted: Any, batch: Batch) -> dict[str, NDArray[Any]]:
    dtype = _VALUE_TYPES[wanted.type]
    return {
        wanted.name: np.asarray(np.rint(batch).clip(0, 255) if dtype is np.uint8 else batch, dtype)
    }


def _columns(wanted: list[Any], batch: Batch) -> dict[str, NDArray[Any]]:
    """By name, or else in order: converters rewrite names that hold spaces or signs."""
    if not is_frame(batch):
        raise ValueError("it takes the columns of a table")
    rows = rows_of(batch)
    ours, theirs = list(rows.dtype.names or ()), [each.name for each in wanted]
    names = theirs if set(theirs) <= set(ours) else ours
    return {
        each.name: rows[name].astype(_COLUMN_TYPES[each.type]).reshape(-1, *each.shape[1:])
        for each, name in zip(wanted, names, strict=True)
    }


def _matrices(path: Path) -> Iterator[NDArray[Any]]:
    """As (outputs, inputs, ...). MatMul, and Gemm unless told otherwise, has them transposed."""
    import onnx

    try:
        graph = onnx.load(path, format="protobuf").graph
        held = {each.name: each for each in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                held[node.output[0]] = node.attribute[0].t
            elif node.op_type in ("Cast", "DequantizeLinear") and node.input[0] in held:
                held[node.output[0]] = held[node.input[0]]
            elif node.op_type.startswith(("Conv", "MatMul", "Gemm", "QLinear", "QGemm")):
                told = any(each.name == "transB" and each.i for each in node.attribute)
                for tensor in (held[n] for n in node.input if n in held and len(held[n].dims) > 1):
                    values = onnx.numpy_helper.to_array(tensor)
                    yield values.T if values.ndim == 2 and not told else values
    except Exception as error:  # protobuf and ONNX each have their own
        raise ModelError(f"Its weights cannot be read: {cause(error)}") from error
