"""The networks that ship, each loaded once."""

from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ownmark.media import threads


class Network:
    def __init__(self, content: bytes) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.intra_op_num_threads = threads.allowed() or 0
        self.content = content
        self._session = onnxruntime.InferenceSession(content, options)

    def __call__(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray(self._session.run(None, {"ink": batch.astype(np.float32)})[0])


@cache
def shipped(name: str) -> Network:
    """The encoder, the decoder or the cutter."""
    return Network(files(__package__).joinpath(f"{name}.onnx").read_bytes())
