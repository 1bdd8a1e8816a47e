"""Whether a source or a suspect is a model, an image or a document."""

import os
from pathlib import Path
from typing import Any

from ownmark.media import forms, urls
from ownmark.schemes import Kind


def kind_of(thing: Any) -> Kind:
    if not isinstance(thing, str | os.PathLike):
        pixels = hasattr(thing, "__array__") or hasattr(thing, "getpixel")
        return "image" if pixels else "model"
    location = os.fspath(thing)
    if urls.is_endpoint(location) or urls.is_mlflow_uri(location):
        return "model"
    path = Path(location).expanduser()
    return "document" if forms.is_document(path) else "image" if forms.is_image(path) else "model"
