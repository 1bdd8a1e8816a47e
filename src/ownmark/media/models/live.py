"""Which adapter a live model needs. A new framework is one line here."""

import sys
from importlib import import_module

from ownmark.media.models.base import Model

# A Keras or Hugging Face model may be a torch module too, so the order matters.
_ADAPTERS = (
    ("keras", "Model", "keras_models", "KerasModel"),
    ("transformers.modeling_utils", "PreTrainedModel", "hugging_face", "adapt"),
    ("transformers.pipelines", "Pipeline", "hugging_face", "adapt"),
    ("torch.nn", "Module", "torch_models", "TorchModel"),
    ("sklearn.base", "BaseEstimator", "sklearn_models", "adapt"),
)


def adapted(thing: object, name: str) -> Model | None:
    """Nothing is of a framework that was never imported, so this imports none."""
    for framework, base, adapter, make in _ADAPTERS:
        if framework in sys.modules and isinstance(thing, getattr(sys.modules[framework], base)):
            model: Model = getattr(import_module(f"{__package__}.{adapter}"), make)(thing, name)
            return model
    return None
