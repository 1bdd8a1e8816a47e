"""What an MLflow model folder says of a model, whatever its framework. It holds no real sample."""

from importlib.metadata import version
from typing import Any

import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec
from numpy.typing import NDArray


def described(classes: tuple[str, ...] | None, *packages: str) -> dict[str, Any]:
    """MLflow would take ten seconds to find the requirements for itself."""
    pinned = [f"{each}=={version(each).partition('+')[0]}" for each in packages[:1]]
    return {
        "metadata": {"classes": list(classes or ())},
        "pip_requirements": [*pinned, *packages[1:]],
    }


def signature(blank: NDArray[Any], answers: NDArray[Any], fixed: bool = False) -> ModelSignature:
    def schema(example: NDArray[Any]) -> Schema:
        shape = (len(example) if fixed else -1, *example.shape[1:])
        return Schema([TensorSpec(np.dtype(np.float32), shape)])

    return ModelSignature(schema(blank), schema(answers))
