"""Make sure that a URL is not that of a picture or a page, before anything is POSTed to it."""

from pathlib import PurePosixPath

import httpx

from ownmark.errors import UsageError
from ownmark.media import forms
from ownmark.media.urls import redacted

_FILE_SUFFIXES = (*forms.FORM_OF_SUFFIX, ".pdf", ".svg", ".zip", ".onnx", ".htm", ".html")
_FILE_TYPES = ("image/", "video/", "audio/", "application/pdf", "application/zip")
_ENDPOINT_TYPES = ("", "application/json", "text/plain")
_HEAD_BYTES = 1024


def refuse_by_name(url: httpx.URL) -> None:
    if PurePosixPath(url.path).suffix.lower() in _FILE_SUFFIXES:
        raise _refusal(url, "a file")


def refuse_by_reply(url: httpx.URL, response: httpx.Response, described: bool) -> None:
    """Judge the reply to a GET. An endpoint gives an error, or a few words about itself.

    One that the user has `described` may also show a form at its address.
    """
    kind = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    head = next(response.iter_bytes(_HEAD_BYTES), b"")
    if response.is_success and (
        kind.startswith(_FILE_TYPES) or forms.form_of(head) or b"%PDF-" in head or b"\0" in head
    ):
        raise _refusal(url, "a file")
    if described:
        return
    advice = " If a model does answer there, say how, as with --protocol mlflow."
    page = kind == "text/html" or head.lstrip().startswith(b"<")
    if response.is_redirect:
        raise _refusal(url, "a redirect", advice)
    if response.is_success and (page or kind not in _ENDPOINT_TYPES):
        raise _refusal(url, "a web page" if page else "a file", advice)
    if page and response.status_code in (401, 403, 410, 429, 451, 503):
        raise _refusal(url, f"a web page that answers HTTP {response.status_code}", advice)


def _refusal(url: httpx.URL, what: str, advice: str = "") -> UsageError:
    return UsageError(
        f"{redacted(str(url))} is the address of {what}, not of a model's endpoint, so no query "
        f"was sent. Download the file that you suspect, and verify that.{advice}"
    )
