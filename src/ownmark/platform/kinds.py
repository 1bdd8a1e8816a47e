"""Whether a source or a suspect is a model or an image."""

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
    remote = urls.is_endpoint(location) or urls.is_mlflow_uri(location)
    return "image" if not remote and forms.is_image(Path(location).expanduser()) else "model"
