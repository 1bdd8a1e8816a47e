"""Addresses of servers."""

import re


def redacted(url: str) -> str:
    """Without the user, password and query, any of which may be a secret."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", url)


def is_endpoint(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def is_mlflow_uri(location: str) -> bool:
    return location.startswith(("models:/", "runs:/", "mlflow-artifacts:/"))


def is_uri(location: str) -> bool:
    """Of a model that is no file."""
    return is_endpoint(location) or is_mlflow_uri(location)
