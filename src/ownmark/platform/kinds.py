"""Whether a source or a suspect is a model, an image, a document, or many."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ownmark import progress
from ownmark.errors import DataError, UsageError
from ownmark.media import buckets, forms, urls
from ownmark.media.listing import Listing
from ownmark.media.sources import File, is_undecodable
from ownmark.schemes import Kind


def kind_of(thing: Any) -> Kind:
    if not isinstance(thing, str | os.PathLike):
        pixels = hasattr(thing, "__array__") or hasattr(thing, "getpixel")
        return "image" if pixels else "model"
    location = os.fspath(thing)
    if urls.is_uri(location):
        return "model"
    path = File.of(thing).path
    return "document" if forms.is_document(path) else "image" if forms.is_image(path) else "model"


def listing_of(given: Any, texts: bool) -> Listing | None:
    """None for what is no location or list of them. A File is never looked into."""
    locations = list(given) if isinstance(given, list | tuple) else [given]
    if isinstance(given, File) or not all(isinstance(e, str | os.PathLike) for e in locations):
        return None
    listing = Listing.of(locations, texts)
    if left := listing.left_out:
        some = ", ".join(left[:3]) + f", and {len(left) - 3:,} more" * (len(left) > 3)
        progress.note(f"Left out, as no image, PDF or model: {some}.")
    if not listing.items:
        raise DataError("No file was given.")
    return listing


def needs_fetching(given: Any) -> bool:
    """Return whether it is in a bucket, or has a name that some libraries cannot open."""
    return not isinstance(given, File) and (buckets.is_object(given) or is_undecodable(given))


def fetched(given: Any) -> AbstractContextManager[Any]:
    """Give what needs fetching as a File, and anything else as it is."""
    if not needs_fetching(given):
        return nullcontext(given)
    if (listing := Listing.of([given])).many and not listing.items[0].fault:
        raise UsageError(f"{given} is not one file. For many, use verify_each.")
    return listing.items[0].fetched()


def refuse_for(kind: Kind, **options: object) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise UsageError(f"--{given[0].replace('_', '-')} is not for {kind}s.")
